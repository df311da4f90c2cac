# The public names. Type checkers and editors read this file, and so does `__init__.py` when it runs.

from .drift.messages import Drift as Drift
from .drift.messages import DriftRequest as DriftRequest
from .errors import CorestreamError as CorestreamError
from .errors import DamagedData as DamagedData
from .errors import EmptyStream as EmptyStream
from .errors import Incompatible as Incompatible
from .errors import InvalidInput as InvalidInput
from .errors import NotSaved as NotSaved
from .errors import Stopped as Stopped
from .errors import TooLarge as TooLarge
from .models.gmm import MixtureFit as MixtureFit
from .models.gmm import MixtureQuery as MixtureQuery
from .models.hyperplanes import HyperplanesFit as HyperplanesFit
from .models.hyperplanes import HyperplanesQuery as HyperplanesQuery
from .models.kcenter import KCenterFit as KCenterFit
from .models.kcenter import KCenterQuery as KCenterQuery
from .models.kernel_kmeans import KernelKMeansFit as KernelKMeansFit
from .models.kernel_kmeans import KernelKMeansQuery as KernelKMeansQuery
from .models.kmeans import KMeansFit as KMeansFit
from .models.kmeans import KMeansQuery as KMeansQuery
from .queries import Fitted as Fitted
from .queries.clusters import Cluster as Cluster
from .reads.monitors import Monitor as Monitor
from .results import Coreset as Coreset
from .results import Deleted as Deleted
from .results import Evaluation as Evaluation
from .results import Group as Group
from .results import Info as Info
from .results import ModelInfo as ModelInfo
from .results import Predictions as Predictions
from .results import Receipt as Receipt
from .results import Summary as Summary
from .results import TagCount as TagCount
from .results import Trend as Trend
from .scikit_learn import from_sklearn as from_sklearn
from .scikit_learn import to_sklearn as to_sklearn
from .settings import Settings as Settings
from .settings import Window as Window
from .stream import Stream as Stream
from .work import Progress as Progress

__version__: str
