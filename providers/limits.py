"""The durations and limits of running providers, each with its reason. Times are seconds."""

# Running a provider

# For each call, import and set-up. It covers several requests that are slow but succeed.
CALL_TIMEOUT = 60.0
# A provider that hangs must not delay the exit.
CLOSE_TIMEOUT = 2.0
# A service's word pauses a whole account, so a mistaken one must end by itself.
LONGEST_RETRY_AFTER = 3600.0
# Of a plugin's traceback: the innermost, where its bug is.
TRACEBACK_FRAMES = 20
# In one lane. A provider's calls for one zone run one at a time, so this is zones at once.
MAX_THREADS = 16

# Settings

# Real ones nest three or four deep, and tenants write them.
MAX_SETTINGS_DEPTH = 16
# The most that a Kubernetes Secret holds.
MAX_SECRET_BYTES = 1024 * 1024

# HTTP

# A read and a write both fit into one call.
REQUEST_TIMEOUT = 20
# Before each repeat of a request that a gateway failed. Longer outages get the caller's back-off.
GATEWAY_RETRY_PAUSES = (0.2, 1.0)
# Far above a page of records. A tenant may have chosen the server.
REPLY_BYTES = 4 * 1024 * 1024
# For one config. Calls for a zone run one at a time, so this is zones at once.
CONNECTIONS = 16

# Races with other writers

# Their pauses double, and add up to five seconds at most.
RACE_ATTEMPTS = 8
# The pause before reading back: long enough for a rival's write, and short of the call's deadline.
SHORTEST_READ_BACK = 0.1
LONGEST_READ_BACK = 3.0

# Messages

# It leaves room for the caller's words in an Event, which may not pass 1 KiB.
LONGEST_MESSAGE = 700
# Of a service's own words. The remedy must fit after them.
LONGEST_EXCERPT = 300
# A shorter string would match ordinary words, and the gaps would give it away.
SHORTEST_REDACTED_SECRET = 4
# Libraries wrap an error a few times, and a chain of causes can be a circle.
CAUSES_FOLLOWED = 16
