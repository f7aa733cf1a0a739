"""Every duration and limit, with its reason. Times are seconds."""

# An accept must rest on a check that is still true, and a journal write comes between the two.
CHECK_COUNTS_FOR = 3.0
