"""Sizes past which input is refused. `docs/operations.md` lists them for users."""

MAX_AGENTS = 2_000_000
# In one roster. It is begun again, with the round's own ids, before it would pass these.
MAX_IDS = 2 * MAX_AGENTS
MAX_ID_CHARACTERS = 2**26
MAX_ACTIONS = 4096
# In one import, which may name retired actions too.
MAX_ACTIONS_EVER = 4 * MAX_ACTIONS
MAX_SITES = 10_000
MAX_WAIT_SECONDS = 600
MAX_CLUSTERS = 256
MAX_CONTEXTS = 1_000_000
MAX_CELLS = 2**25
# In the names of all the contexts that one bandit holds.
MAX_CONTEXT_CHARACTERS = 2**26
MAX_FEATURES = 256
# Numeric features and categories that the linear learner holds, with its intercept.
MAX_TERMS = 512
MAX_FEATURE_MAGNITUDE = 1e100
MAX_NAME_CHARACTERS = 256
MAX_BANDIT_NAME_CHARACTERS = 64
MAX_BANDITS = 10_000
MAX_QUEUED = 100_000
MAX_BODY_BYTES = 64 * 2**20
# Bodies of the requests that wait for one bandit, beside the one that it is working on.
MAX_WAITING_BYTES = 4 * MAX_BODY_BYTES
UPLOAD_PAUSE_SECONDS = 30
MAX_IMPORT_BYTES = 512 * 2**20
MAX_BITS_PER_AGENT = 1024
MAX_ROUND = 2**62
# Squares of rewards, summed over a bandit's life, must stay finite.
MAX_REWARD_MAGNITUDE = 1e100
BANDIT_NAME_PATTERN = r"^[A-Za-z0-9._-]*[A-Za-z0-9_-][A-Za-z0-9._-]*$"
