"""What a learner calls: `check` an answer, ask for a `hint`, and see their `progress`."""

from ncclmini.course.commands import check, hint, progress

__all__ = ["check", "hint", "progress"]
