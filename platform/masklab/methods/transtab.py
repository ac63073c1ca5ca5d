"""TransTab (Wang and Sun, 2022), pretrained by contrasting vertical partitions of the table."""

from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch
from masklab.methods.baseline import PhraseConfig, PhraseMethod, PhraseNetwork
from masklab.nn.views import contrast, overlapping_windows
from masklab.training.stage import Losses, mean_over_rows
from masklab.training.world import Draws


class TransTabConfig(PhraseConfig):
    n_partitions: int = Field(3, ge=2, description="Subsets of columns that are contrasted")
    overlap: float = Field(0.5, ge=0, le=1, description="Share by which each is widened")
    temperature: float = Field(1.0, gt=0, description="Of the contrastive loss")


class TransTabNetwork(PhraseNetwork):
    partitions: Tensor

    def __init__(self, config: TransTabConfig, preprocessor: Preprocessor) -> None:
        super().__init__(config, preprocessor)
        n_columns = len(preprocessor.schema.features)
        partitions = overlapping_windows(n_columns, config.n_partitions, config.overlap)
        self.register_buffer("partitions", partitions, persistent=False)
        self.pretext = nn.Linear(config.d_token, config.d_token, bias=False)

    def views(self, batch: Batch) -> Tensor:
        """Each partition (B, partitions, D), encoded as a table of its own."""
        cells = self.phrases(batch).index_select(1, self.partitions.flatten())
        encoded = self.encoder.summary(cells.view(-1, self.partitions.shape[1], cells.shape[-1]))
        return self.pretext(encoded).unflatten(0, (len(batch), -1))


class TransTab(PhraseMethod[TransTabConfig]):
    name = "transtab"
    Config = TransTabConfig
    pretrains_rowwise = False

    def build(self, preprocessor: Preprocessor) -> TransTabNetwork:
        return TransTabNetwork(self.config, preprocessor)

    def pretext_loss(self, network: TransTabNetwork, batch: Batch, draws: Draws) -> Losses:
        """Eq. 4, self-supervised VPCL."""
        losses = contrast(network.views(batch), self.config.temperature)
        return Losses({"contrast": mean_over_rows(losses, batch)})
