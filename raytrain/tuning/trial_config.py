"""A trial's config as Tune knows it: the settings that vary, and under OWN_KEY all the rest.

So loggers show the settings by their names, and searchers and schedulers address them by those.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from raytrain.io.manifest import fingerprint

OWN_KEY = "raytrain"
_REPEAT_KEY = "__trial_index__"  # Tune's Repeater numbers a point's trials under this key.


@dataclass(frozen=True)
class TrialConfig:
    """What one trial trains."""

    label: str  # Of the sweep's model.
    variant: str
    seed: int
    settings: dict[str, Any] = field(default_factory=dict)
    point: int | None = None  # Its place among the model's points, if they are listed.
    save: bool = False  # Whether it writes a RUN.
    continues: str | None = None  # The id of the trial from whose last checkpoint it starts.

    def to_tune(self) -> dict[str, Any]:
        """Return it as a config, or as a `param_space` if some of its values are domains."""
        own = {name: getattr(self, name) for name in self.__annotations__ if name != "settings"}
        return self.settings | {OWN_KEY: own}

    @classmethod
    def from_tune(cls, config: Mapping[str, Any], seeds: list[int]) -> "TrialConfig":
        """Read a config that Tune has made. `seeds` are the sweep's."""
        settings = dict(config)
        own = dict(settings.pop(OWN_KEY))
        if _REPEAT_KEY in settings:
            own["seed"] = seeds[settings.pop(_REPEAT_KEY)]
        # Some searchers suggest NumPy's numbers.
        plain = {
            key: each.item() if hasattr(each, "item") else each for key, each in settings.items()
        }
        return cls(settings=plain, **own)

    @property
    def fingerprint(self) -> str:
        """A digest that is the same for trials that do the same."""
        return fingerprint(asdict(self))
