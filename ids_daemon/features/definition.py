"""What a feature and a feature set are."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Feature:
    """One column. A feature with `categories` holds the index of one of them."""

    name: str
    unit: str
    meaning: str
    categories: tuple[str, ...] = ()
    whole: bool = False


@dataclass
class Columns:
    """The features of a set, in the order of a row."""

    features: list[Feature] = field(default_factory=list)

    def add(self, name: str, unit: str, meaning: str, categories: tuple[str, ...] = (), whole: bool = False) -> int:
        """Define a feature and return its place in a row, for the kernel that computes it."""
        self.features.append(Feature(name, unit, meaning, categories, whole))
        return len(self.features) - 1

    def count(self, name: str, unit: str, meaning: str) -> int:
        """Define a feature whose values are whole numbers."""
        return self.add(name, unit, meaning, whole=True)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]
