"""What pictures, tables and listings have in common: an HTML form and a plain-text form."""

from abc import ABC, abstractmethod


class Figure(ABC):
    """Something that draws itself in a notebook, with no widget and no script."""

    @abstractmethod
    def html(self) -> str: ...

    @abstractmethod
    def text(self) -> str: ...

    def bundle(self) -> dict[str, str]:
        """What a `_repr_mimebundle_` method returns in order to be drawn as this figure."""
        return {"text/html": self.html(), "text/plain": self.text()}

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self.bundle()

    def __repr__(self) -> str:
        return self.text()
