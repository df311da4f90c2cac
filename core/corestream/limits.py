"""Every limit on what a stream accepts."""

from typing import Literal

MAX_DIM = 4096
MAX_SIZE = 100_000
MAX_K = 10_000
# Of models other than k-means and k-center, whose searches take much longer for each component.
MAX_COMPONENTS = 1000
MAX_SET_SIZE = 1024
# Allowed values of all discrete columns together.
MAX_LEVELS = 100_000
# Short sets are padded to `set_size`, so a small body could otherwise ask for any amount of memory.
MAX_PADDED_NUMBERS = 64_000_000

# A node holds at least `size` items and must fit one Redis value, which is at most 512 MB.
MAX_CORESET_NUMBERS = 16_000_000

# A stream without a window or `retain` makes a leaf of this many items at the latest.
LARGEST_BUFFER = 8192
# Wide items are read, sent and reduced about this many numbers at a time. A full chunk of a file, or part of
# a client's request, is then a leaf at once, and is never stored as it was sent.
WIDE_BATCH_NUMBERS = 2**22

MAX_ID_LENGTH = 256
MAX_COLUMN_NAME_LENGTH = 256

MAX_TAGS = 16
# Of one value, in UTF-8.
MAX_TAG_BYTES = 1024
# A tag with more values is carried, but is neither counted nor protected in the sample.
MAX_COUNTED_VALUES = 1000
# In all the groups of one reply: a day of minutes for each of 75 values, under ten centres.
MAX_GROUP_NUMBERS = 2_000_000

# With these, weight × squared distance stays finite when summed over any stream.
MAX_MAGNITUDE = 1e100
MAX_WEIGHT = 1e50
# No cover of such items holds a larger number.
MAX_REACH = 1e120

# Room for MAX_K centres beside as many fixed ones.
MAX_QUERY_CENTERS = 2 * MAX_K
# Room for MAX_K centres of 1,536 columns.
MAX_QUERY_NUMBERS = 16_000_000

DEFAULT_TOP = 100
MAX_OUTLIERS = 10_000

# Of what is saved with one stream. The largest model has room for 1,000 centres of 4,096 columns, as JSON.
MAX_SAVED = {"model": 100, "monitor": 32}
MAX_SAVED_BYTES = {"model": 2**27, "monitor": 2**16}
MAX_SAVED_TOTAL_BYTES = 2**28

MAX_BUCKETS = 100_000
MAX_WINDOW_SECONDS = 100 * 366 * 86_400
# A sender's clock may be this far ahead, or one bucket if that is more.
MAX_SECONDS_AHEAD = 300
MAX_DELETIONS = 100_000
# What an export says of its origins and trees stays in memory through a merge. This is a million trees.
MAX_OUTLINE_BYTES = 2**27

# Every node holds the covariance, which at this width takes 32 MB.
MAX_COVARIANCE_DIM = 2048


def linf_routine(dim: int, k: int) -> Literal["grid", "ellipsoid"]:
    """Past these sizes Algorithm G.1 keeps nearly all of its input, and takes minutes to."""
    return "grid" if (k == 1 and dim <= 3) or (k == 2 and dim == 1) else "ellipsoid"
