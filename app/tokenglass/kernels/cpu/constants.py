"""The sizes and offsets that kernels share with their callers, who don't import Numba."""

from tokenglass.kernels.layout import BLOCK

CACHE_LINE = 64
LANES = 16  # floats in a vector

# A block of quantised activations: 32 int8 codes, then these four.
SCALE_AT = BLOCK  # float32
SUM_AT = BLOCK + 4  # float32, the sum of the values
BIAS_AT = BLOCK + 8  # int32, -128 times the sum of the codes
HALF_SUM_AT = BLOCK + 12  # float32, the sum of the first 16 values
QUANTISED_BYTES = BLOCK + 16

ROWS_PER_PRODUCT = 8
GROUP = 512  # columns among which a quantiser feeds its errors back
PREFETCH_BYTES = 8192

ROWS_PER_TASK = 16  # of attention
MAX_SEQUENCES = 8
LARGEST_HEAD = 512

# An attention operation's `context`. Its rows follow each other in one sequence, or, if it is
# `batched`, belong to a sequence each. These three have an entry for each sequence.
POSITIONS = 0
EXACT_FROM = POSITIONS + MAX_SEQUENCES
CACHES = EXACT_FROM + MAX_SEQUENCES  # the address of the addresses of its slots' tables
HIDDEN_FROM = CACHES + MAX_SEQUENCES  # positions that a plain cache's attention passes over
HIDDEN_TO = HIDDEN_FROM + 1
PICTURE_END = HIDDEN_TO + 1  # of the picture that the rows are; 0 if they are text
ANGLES = PICTURE_END + 1  # two addresses for each table: of the rows' angles, and of all, in pages

# An attention layer's table holds the address of its ring of exact tokens, then those of its pages.
# The table of a slot of fixed size holds only the address of its values.
RING = STATE = 0
FIRST_PAGE = 1

# The routes of a step's tokens to experts, as int32. A slot is one token's place with one expert,
# and an expert's slots follow each other.
GROUPS = 0  # how many experts have tokens
FIRST_GROUP = 1  # for each of them: the expert, its first slot, and its number of slots
GROUP_FIELDS = 3
MAX_EXPERTS = 1024

# A job: the address of a program's table, the task to end at, and two counters, well apart.
TABLE = 0
END = 1
TAKEN = 16
DONE = 32
JOB_FIELDS = 48

# A pool's board has the address of the latest job, and then of each helper's job, or 0.
LATEST = 0
BOARD_STRIDE = 16
