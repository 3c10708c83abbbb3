"""What one chapter sets up for its experiments and checks. The machinery that all chapters share is one level up."""
