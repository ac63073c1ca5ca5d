"""An MLP on periodic embeddings of numbers (Gorishniy et al., 2022), from its authors' library."""

from pydantic import Field
from rtdl_num_embeddings import PeriodicEmbeddings

from masklab.data.preprocessing import Preprocessor
from masklab.methods.baseline import FlatConfig, FlatNetwork
from masklab.methods.mlp import MlpConfig
from masklab.methods.neural import NeuralMethod
from masklab.nn.inputs import EmbeddedNumbers


class PeriodicConfig(FlatConfig):
    d_embedding: int = Field(24, ge=1, description="Width of a number's embedding")
    n_frequencies: int = Field(48, ge=1, description="Of a periodic embedding")
    frequency_scale: float = Field(0.1, gt=0, description="Deviation of the first frequencies")

    def periodic(self, preprocessor: Preprocessor, *, lite: bool) -> EmbeddedNumbers | None:
        """If `lite`, all columns share the linear layer."""
        if not (n_numeric := len(preprocessor.schema.numeric)):
            return None
        embedding = PeriodicEmbeddings(
            n_numeric,
            self.d_embedding,
            n_frequencies=self.n_frequencies,
            frequency_init_scale=self.frequency_scale,
            lite=lite,
        )
        return EmbeddedNumbers(embedding, n_numeric, self.d_embedding)


class MlpPlrConfig(MlpConfig, PeriodicConfig):
    n_blocks: int = Field(2, ge=1, description="Hidden layers")


class MlpPlr(NeuralMethod[MlpPlrConfig]):
    name = "mlp-plr"
    Config = MlpPlrConfig

    def build(self, preprocessor: Preprocessor) -> FlatNetwork:
        config = self.config
        numbers = config.periodic(preprocessor, lite=False)
        network = config.network(preprocessor, config.inputs(preprocessor, numbers))
        network.widest = max(network.widest, 4 * config.n_frequencies)
        return network
