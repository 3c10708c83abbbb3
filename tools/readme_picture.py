"""Redraws docs/ring.png from a real run."""

import numpy as np

import ncclmini as nm
from ncclmini.viz.ring import ring_frames
from tools.chapter_source import ROOT
from tools.render import render

if __name__ == "__main__":
    run = nm.run("all_reduce", [np.ones(16, np.float32)] * 4, nm.Cluster.ideal(4))
    print(*render({"ring": ring_frames(run)[3]}, ROOT / "docs"))
