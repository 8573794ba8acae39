"""What was measured. It is stored with every result, and is all that later steps go by."""

from dataclasses import dataclass, field
from pathlib import Path

from evalkit.data.dataset import Origin
from evalkit.identity.models import ModelInfo
from evalkit.results.metric import Metric

MODEL, REWARD_MODEL = "Model", "Reward model"


@dataclass(frozen=True)
class Kind:
    """What results of one sort have in common."""

    # Results of different kinds never compare.
    name: str
    # Of their table in a report.
    heading: str
    # The first stands for the result.
    metrics: tuple[Metric, ...]
    # What is being measured.
    subject: str = MODEL
    # The metrics that `track` follows. Default: all.
    tracked: tuple[str, ...] = ()
    # For benchmarks that run under several prompts: the metrics to show side by side.
    grid: tuple[str, ...] = ()
    # Headings and columns of simple strategies, to show beside the first metric.
    yardsticks: dict[str, str] = field(default_factory=dict)
    # Whether its name is the user's choice. If not, the same items under another name match it.
    has_own_name: bool = False
    # Whether its items can be put in several ways, which tables and floors then name.
    has_prompts: bool = False
    # Metrics that are left out of tables, unless they are gated.
    hidden: tuple[str, ...] = ()
    # The columns that explain an item's outcome, with their captions.
    texts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    """Results can be compared when their kinds and all their fingerprints agree."""

    kind: Kind
    benchmark: str
    prompt: str
    model: ModelInfo | None
    fingerprints: dict[str, str]
    judge: ModelInfo | None = None
    # What format version 1 stored for those fingerprints that are now computed otherwise.
    v1_fingerprints: dict[str, str] = field(default_factory=dict)
    # Whether it was scored for format version 1, and whether that would have scored it otherwise.
    from_v1: bool = False
    mended: bool = False
    # Whether a limit left some of its items out.
    sampled: bool = False
    # Where the items and the template lie, for floors that name them by path. Never stored.
    origin: Origin | None = field(default=None, compare=False)
    template: Path | None = field(default=None, compare=False)

    @property
    def title(self) -> str:
        return f"{self.benchmark}/{self.prompt}" if self.prompt else self.benchmark

    @property
    def model_name(self) -> str:
        return self.model.name if self.model else ""
