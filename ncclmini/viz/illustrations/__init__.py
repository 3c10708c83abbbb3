"""Pictures that make one point in one chapter. What can draw any run, plan or cluster is one level up."""
