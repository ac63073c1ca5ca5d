"""Methods that other packages offer through an entry point."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from inspect import isabstract
from typing import TYPE_CHECKING, Any

from masklab.config import slug
from masklab.errors import ConfigError, first_line

if TYPE_CHECKING:
    from masklab.methods.base import Method

GROUP = "masklab.methods"


@dataclass(frozen=True)
class Plugin:
    offers: list[EntryPoint]  # of one name; more than one is a clash

    @property
    def packages(self) -> str:
        return " and ".join(
            offer.dist.name if offer.dist else offer.module for offer in self.offers
        )

    @property
    def summary(self) -> str:
        """From the package's description, so that listing runs none of its code."""
        package = self.offers[0].dist
        about = package.metadata.json.get("summary") if package else None
        return f"{about} (from {self.packages})" if about else f"From {self.packages}"

    def load(self) -> "type[Method[Any]]":
        from masklab.methods.base import Method

        offer = self.offers[0]
        source = f"The method {offer.name!r} of {self.packages}"
        if len(self.offers) > 1:
            raise ConfigError(f"{source} is offered twice. Uninstall or rename one.")
        if offer.name != slug(offer.name):
            raise ConfigError(f"{source} has a name unfit for a path. Try {slug(offer.name)!r}.")
        try:
            method = offer.load()
        except Exception as error:  # it is any code
            raise ConfigError(
                f"{source} cannot be imported: {type(error).__name__}: {first_line(error)} "
                "Mend or reinstall that package."
            ) from error
        if not (isinstance(method, type) and issubclass(method, Method)):
            raise ConfigError(f"{source} is no subclass of Method. Point {offer.value} at one.")
        if isabstract(method) or not hasattr(method, "Config"):
            lacking = sorted(method.__abstractmethods__) or ["Config"]
            raise ConfigError(f"{source} is incomplete. Give it {' and '.join(lacking)}.")
        if getattr(method, "name", None) != offer.name:
            raise ConfigError(f"{source} has another name. Give its class: name = {offer.name!r}")
        return method


def installed(*, taken: Collection[str]) -> dict[str, Plugin]:
    """No package can replace a name that is `taken`."""
    found: dict[str, Plugin] = {}
    for offer in sorted(entry_points(group=GROUP), key=lambda offer: offer.name):
        if offer.name not in taken:
            found.setdefault(offer.name, Plugin([])).offers.append(offer)
    return found
