"""Every duration and limit, with its reason. Times are seconds."""

# Back-off

# A call that failed is tried again at least this often, so a mended Secret or quota is soon seen.
LONGEST_RETRY = 60.0
# Pauses between creates double up to this. An authorization lasts about a week.
LONGEST_PAUSE = 86_400.0
# A conflict is routine, and the newer object is usually in the cache a moment later.
FIRST_CONFLICT_RETRY = 0.01
# No round needs so many actions, so a rule that asks for more has a bug.
MOST_ACTIONS_A_ROUND = 200

# Sharing the work

# By now a new pod, route or record has taken effect almost anywhere but on a cloud load balancer.
PARK_AFTER = 120.0
# Past this, a challenge whose pod is up is waiting on another party, and needs no slot.
SLOT_HELD_WHILE_WAITING = 30.0
# A namespace that has more slots than another which waits must yield any that is this old.
SLOT_CONTESTED_AFTER = 5.0
# A wait of known length that frees the slot at once, and is shown at once.
LONG_WAIT = 5.0
# The first rest past --max-parked. Each further one is twice as long.
FIRST_REST = 1800.0
# The part of a rest that must pass even when parking has room, so that the rate still falls.
SHORTEST_PART_OF_A_REST = 1 / 8

# Solver objects

# Past its own grace period. Solver objects hold no state, so nothing is lost by force.
TERMINATION_PATIENCE = 10.0
# The node controller takes 40 s to call a node lost, and a restarting kubelet is back sooner.
LOST_NODE_PATIENCE = 60.0
# Enough for an image pull on a new node.
POD_START_PATIENCE = 120.0
# A starting pod's watch wakes its challenge. This timer is only for the two limits above.
POD_START_POLL = 15.0
# Objects of a finished challenge that are still terminating.
STRAY_POLL = 5.0
# The Gateway API's CRDs may be installed at any time.
GATEWAY_API_POLL = 10.0
# Handing the rules of an edited Ingress back to their owner is a courtesy, and must not loop.
GIVE_BACK_ATTEMPTS = 3
# IngressClasses rarely change, and each new Ingress would list them.
INGRESS_CLASSES_REMEMBERED = 600.0
# Long enough for a burst of challenges to share one list of its namespace's quotas.
QUOTAS_REMEMBERED = 10.0

# The responder

# With `shared`, only a controller takes a leaving replica out of the routes. This outlasts the
# takeover from one that was killed. The chart's grace period is longer.
LONGEST_FAREWELL = 45
# How often a leaving replica looks whether it still holds a token, and so its shortest stay.
FAREWELL_POLL = 3
# Lets a burst's tokens share a write. A token that comes alone is written at once.
BETWEEN_TOKEN_WRITES = 0.05
# After this long without a refused or undone write of tokens, the back-off starts again.
SETBACKS_COUNT_FOR = 600.0
# Every write sends a whole page of tokens to every replica, so a page this large gets no more.
COMFORTABLE_PAGE_BYTES = 64 * 1024
# The API server refuses a ConfigMap of more than 1 MiB.
FULL_PAGE_BYTES = 1000 * 1024
# A replica's watch is usually milliseconds behind the write. One that is seconds behind is named.
ROLL_CALL_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)
# Half of it is for connecting, which each challenge waits for when a replica's node has died.
ROLL_CALL_TIMEOUT = 3.0

# The check

# An accept must rest on a check that is still true, and a journal write comes between the two.
CHECK_COUNTS_FOR = 3.0
# An ingress controller acts on a change this late, and a check would pass on what it had before.
INGRESS_LAG = 3.0
# Duplicates that never stop coming must not keep the certificate from being tried for.
LONGEST_WAIT_FOR_DUPLICATES = 30.0
# A new route is polled for ten times a second. The CA's resolver keeps an address for longer.
ADDRESSES_REMEMBERED = 1.0
# Before this, a failing check is the route being set up, and not worth looking into.
DIAGNOSE_AFTER = 10.0
# When one request passes and the many fail this often, a rate limit is the likely cause.
PACE_PROBES_AFTER = 3

# The CA

# While the answer is not ready, the authorization is read only to notice that it has ended.
AUTHORIZATION_POLL = 300.0
# An older reading is renewed before an accept, in case another challenge has settled the name.
AUTHORIZATION_COUNTS_FOR = 60.0
# The first poll for a verdict comes as long after the accept as that took, within these bounds.
QUICKEST_VERDICT_POLL = 0.03
SLOWEST_FIRST_VERDICT_POLL = 1.0
# Some CAs say `pending` while they validate. After this long, an unanswered accept never arrived.
ACCEPT_IN_DOUBT = 30.0
# A CA can acknowledge an accept and lose its verdict. No validation takes this long.
VERDICT_LOST_AFTER = 600.0
# A shorter wait is over before a restart could forget it, so it is not worth a write.
WORTH_JOURNALLING = 5.0
# Let's Encrypt's replicas can lag, and then say 404 of a new authorization.
MISSING_FOR_GOOD = 120.0
# Long enough for cert-manager to register a new key, after which the refusal is no accident.
DISOWNED_FOR_GOOD = 300.0

# The status

# A new route or record fails in some ways until it takes effect, which is no news before this.
BENEFIT_OF_DOUBT = 15.0
# Most challenges end sooner than this, and then their progress costs no write.
FIRST_NEWS_DELAY = 1.0
FURTHER_NEWS_DELAY = 15.0
# The least wait before a quota's new usage alone is written. It grows with the challenge's age.
USAGE_NEWS_DELAY = 600.0
# Thousands may be queued, and saying so must not crowd out the work that they wait for.
QUEUED_WRITES_A_SECOND = 50
# An Event's message may not pass 1 KiB.
LONGEST_MESSAGE = 1000
# Another writer ten times a second still loses one of so many races.
STATUS_WRITE_ATTEMPTS = 5
# Enough for the largest burst, at about 1 KiB each.
EVENT_BACKLOG = 5000
# The faults, by Order, that a Certificate has been told of. One that is forgotten is told again.
CERTIFICATE_EVENTS_REMEMBERED = 4096
# For each namespace, so that Events never crowd out other calls.
EVENTS_AT_ONCE = 2

# cert-manager

# cert-manager's finalizer may hold a deletion this long while its work cannot be journalled.
FINALIZER_PATIENCE = 30.0
# If cert-manager is still on, it puts the finalizer back before it does anything else.
BETWEEN_FINALIZER_REMOVALS = 30.0
# cert-manager retries a failing challenge at least this often at first. Each relapse doubles it.
FIRST_QUIET_PERIOD = 300.0
# The leader Lease is rewritten every few seconds, and must stay small.
NAMESPACES_LISTED = 100

# The process

# A standby takes over only after this, and most calls end well within it.
SHUTDOWN_GRACE = 1.0
# An operator waits for the end of a drain.
DRAIN_POLL = 0.5

# Rehearsals

# They have places of their own, so that no real challenge waits for one. Half of HTTP-01's default.
REHEARSALS_AT_ONCE = 30
# How many more one namespace may have that only wait for DNS.
REHEARSALS_ASIDE = 170
# Most Certificates have no more, and one with a hundred must not start a hundred pods.
NAMES_REHEARSED_AT_ONCE = 4
# The most that public CAs put in one certificate. Each has a line in the status.
MOST_REHEARSED_NAMES = 100
# Its waits are whole seconds or more, and a look costs no call.
REHEARSAL_POLL = 1.0
# Most end sooner, and then cost one status write.
FIRST_REHEARSAL_NEWS = 3.0
FURTHER_REHEARSAL_NEWS = 10.0
# Besides its patience. No pod, record or settle time that works takes longer.
LONGEST_TRIAL = 600.0
# A tenant sets the patience, and a trial holds a pod for as long.
LONGEST_PATIENCE = 1800.0
# Nobody is waiting, and a cloud load balancer can take this long to learn a route.
SCHEDULED_PATIENCE = 600.0
# What a deleted pod had is counted as free within this.
QUOTA_SETTLES_WITHIN = 7.0
# Trials take turns under a small quota, which a back-off of a minute would drag out.
QUOTA_RETRY = 3.0
# A healthy real challenge is over by then, and one that is stuck may stay for days.
GIVES_WAY_FOR = 30.0
# A stream of real challenges must not make a trial create and delete its objects for ever.
MOST_WITHDRAWALS = 3
# A real challenge that has no pod by now is not waiting for room, unless it says so.
REAL_CHALLENGE_STARTS_WITHIN = 20.0
# One command's rehearsals share a look at the account key and the directory, and the next does not.
REHEARSED_ACCOUNT_REMEMBERED = 5.0
# For all the look-ups that lead to one name's CAA records.
CAA_PATIENCE = 10.0
# A command that is alive reads a verdict within a second.
ABANDONED_REHEARSAL_KEPT = 600.0
# The most by which a scheduled rehearsal comes early.
REHEARSAL_SPREAD = 21_600.0
# So 5,000 that are due together take about two hours.
BETWEEN_SCHEDULED_WRITES = 1.0
# Each look goes through every Certificate.
SCHEDULE_POLL = 3.0
# Those that fail stay for their whole patience, and must leave places for the command's.
SCHEDULED_AT_ONCE = 20
SCHEDULED_A_NAMESPACE = 5
# Until one that did not pass runs again. Each further pause is twice as long, up to a day.
FIRST_REHEARSAL_REPEAT = 600.0
# Between two writes for one Certificate, when the first was refused or undone. It doubles too.
FIRST_SCHEDULE_RETRY = 10.0
