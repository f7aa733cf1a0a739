"""Every duration and limit, with its reason. Times are seconds."""

# Back-off

# A call that failed is tried again at least this often, so a mended Secret or quota is soon seen.
LONGEST_RETRY = 60.0
# The first pause after a failure, and after a second loss. Each further one is twice as long.
FIRST_RETRY = 2.0
# A new route or record takes effect in about this, so a quicker look would find nothing new.
QUICKEST_POLL = 0.1
# Pauses between creates double up to this. An authorization lasts about a week.
LONGEST_PAUSE = 86_400.0
# A conflict is routine, and the newer object is usually in the cache a moment later.
FIRST_CONFLICT_RETRY = 0.01
# So many in a row take most of a minute. A further one ends the try, and is shown.
ROUTINE_CONFLICTS = 18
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
# With so many ahead of it, a challenge makes its Service and route only once its own pod is ready.
# That costs one more write, which is not worth it for fewer.
BURST = 10
# Objects of a finished challenge that are still terminating.
STRAY_POLL = 5.0
# A namespace's challenges go moments after it refuses their objects.
DYING_NAMESPACE_POLL = 5.0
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
# A replica that is further behind than this fails the roll call of any new token.
REPLICA_LAG = 3.5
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
# Several times what a challenge takes in a burst, so only one that is held up has news to give.
NEWS_DELAY_FOR_EACH_AHEAD = 0.15
# Well within the minute after which `status` takes an untouched challenge for abandoned.
LONGEST_QUEUED_NEWS_DELAY = 30.0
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
# One that is not presented by now is stuck, and must not keep other namespaces from rehearsing.
REAL_CHALLENGE_PRESENTED_WITHIN = 120.0
# One command's rehearsals share a look at the account and the Ingresses, and the next does not.
REHEARSED_FACTS_REMEMBERED = 5.0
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

# The commands

# How long cert-manager or the controller may take over a step before that counts as a fault.
STEP_OVERDUE_AFTER = 60.0
# The user's clock is not the controller's.
USERS_CLOCK_SKEW = 15.0
# Certificates are not watched: what makes one stuck is mostly time going by.
CERTIFICATES_REREAD = 30.0
# Someone is waiting for the report.
EXPLAIN_PROBE_TIMEOUT = 4.0
# Enough to keep the controller busy, and few enough to delete at once on Ctrl-C.
REHEARSALS_OPEN_AT_ONCE = 100
# One list brings them all, and a free place is filled only then.
VERDICT_POLL = 0.5
# A controller writes a status within seconds, or after a standby's takeover or a slow CA.
REHEARSAL_UNANSWERED_AFTER = 30.0

# Calls to the CA

# Let's Encrypt allows a burst of ten requests for a nonce. Two are kept for namespaces with none.
CA_CALLS = {"shared": 6, "own": 1, "most": 8}
# To hosts that only a Challenge names. They are apart, so that they take nothing from the CA's.
FOREIGN_CA_CALLS = {"shared": 4, "own": 1, "most": 64}
# Pebble can be told to refuse half of all nonces.
NONCE_ATTEMPTS = 8
# Enough for a vanity name, a scheme and a trailing slash.
DIRECTORY_REDIRECTS = 3
# For a rate limit that names no time.
UNTIMED_RATE_LIMIT = 60.0
# More than are ever between their accept and their verdict.
ACCEPTS_REMEMBERED = 4096
# Shorter than for a challenge's calls, since a person may be waiting.
DIRECTORY_TIMEOUT = 10.0
# An 8192-bit key fits. Checking a much larger one would take minutes of CPU.
ACCOUNT_KEY_BYTES = 8192
# The longest of Let's Encrypt's rate limits lasts a week.
LONGEST_RETRY_AFTER = 8 * 86400
# An authorization takes a kilobyte or two.
CA_REPLY_BYTES = 1 << 20
# Let's Encrypt can take many seconds under load.
CA_TIMEOUT = 30.0
# Several lost packets, or a slow proxy.
CA_CONNECT_TIMEOUT = 10.0

# The controller's connections

# An account's connections and key are dropped once its renewals are over.
IDLE_ACME_ACCOUNT_KEPT = 3600.0
# A standby leads this soon after a clean handover.
STANDBY_POLL = 1.0
# Far more than a kubelet and a few scrapers open.
METRICS_CONNECTIONS = 128

# TXT values

# The next order of a batch of renewals finds the zone IDs and the pace still known.
IDLE_DNS_ACCOUNT_KEPT = 120
# A pass ends after this long in a provider's queue, so that a deletion is noticed.
PROVIDER_QUEUE_PATIENCE = 15.0
# An Order's Challenges all come within this, and share one read of it.
ORDER_REMEMBERED = 30
# A timer can fire this much early, and must still end the wait that it was set for.
TIMER_SLACK = 0.001
# Longer than any call to a provider. An owner that is silent for so long holds nobody up.
CALL_ABANDONED_AFTER = 90.0
# Resolvers count in whole seconds, and still serve a record in the second in which it expires.
CACHE_SLACK = 1.5
# A sibling that takes longer than this to show costs less by waiting out the TTL itself.
SIBLING_LAG = 20.0
# cert-manager makes the Challenges of one Order within moments of each other.
LISTED_SIBLING_WAIT = 3.0
# With no Order to say whether a sibling comes, every challenge pays this wait.
UNLISTED_SIBLING_WAIT = 1.0
# What most of cert-manager's providers write.
INHERITED_TTL = 60
# A record that is missing for less than this is on its way, which is nobody's fault.
NORMAL_DNS_LAG = 10.0
# Looks slow down to this, so a record that appears or goes is noticed within a minute.
LONGEST_LOOK_INTERVAL = 60.0
# A slow provider looks the same as a lost record, and a repeated write does most of them no harm.
FIRST_REWRITE = 3.0
# A webhook expects one Present, so it gets another only when no provider is that slow.
FIRST_WEBHOOK_REWRITE = 300.0
# Resolvers seldom keep a set for longer, and the CA's keep it for far less.
LONGEST_TTL_WAITED_OUT = 3600
# A write that timed out cannot be called back, and no provider sits on one for longer.
LATE_WRITE_LANDS_WITHIN = 180.0
# Time for someone to put back a Secret or a permission that a removal needs.
HOPELESS_REMOVAL_PATIENCE = 600.0
# When removals keep failing, DNS is believed that the value is gone only after this long, since a
# slow provider may not show it yet.
ABSENCE_BELIEVED_AFTER = 600.0
# The same for a write that we did not witness, whose provider may keep a private zone.
UNWITNESSED_ABSENCE_BELIEVED_AFTER = 86_400.0
# A nameserver that fails is not asked ten times a second.
QUICKEST_LOOK_AFTER_A_FAULT = 1.0
# A sibling is usually a moment behind, and the wait for it costs no call.
QUICKEST_SIBLING_POLL = 0.05
# Enough for any validation. Anyone can name any value, so it must not be kept for them for ever.
SHARED_VALUE_PATIENCE = 600.0
# For what another value or the provider's queue is about to finish. It costs no call.
WRITE_POLL = 0.1
# After a failure, each new pass looks for mended credentials. This tells one pass from the next.
CREDENTIALS_FRESH_FOR = 1.0
# How long a webhook's write from before a restart gets to show, before it is taken for unsent.
UNWITNESSED_WRITE_SHOWS_WITHIN = 20.0
# A resolver caches a denial, so it is asked for a value in doubt only after so many failures.
FAILURES_BEFORE_ASKING_A_RESOLVER = 5
# acme-dns keeps ages in whole seconds, and cannot order two writes within one.
SLOT_WRITE_SPACING = 1.1
# Enough for a look and a journal write. One that cannot journal must not keep the turn.
SLOT_TURN_LASTS = 5.0
# Another value's write takes one call.
SLOT_WRITE_POLL = 0.5
# Waiting on another challenge costs no call, and it takes seconds.
SLOT_POLL = 1.0
# An entry's key, and the key again in managedFields.
BYTES_BESIDE_AN_ANSWER = 80

# DNS look-ups and provider calls

# The records of one order arrive within this of each other.
BATCH_QUIET = 0.02
# A rate-limited provider is worth waiting longer for, the larger the burst.
PACED_QUIET_PER_RECORD = 0.1
# However large the burst, a lull this long ends the batch.
MAX_PACED_QUIET = 2.5
# A steady trickle never makes a lull, so the first record waits only so many.
BATCH_WINDOW_IN_QUIETS = 4
# The longest that any record waits for its batch.
LONGEST_BATCH_WINDOW = 20.0
# A record that comes later than this is a single one again, and does not wait.
BURST_ENDS_AFTER = 15.0
# Brief throttling is no news. After so many refusals the status says it.
THROTTLED_TRIES = 4
# Most limits are counted by the second. Each further pause is twice as long.
FIRST_THROTTLED_PAUSE = 0.5
# A factor on each pause, so that clusters which share an account do not retry in step.
MOST_PROVIDER_JITTER = 1.25
# A batch that fills up is sent this soon, without waiting out its window.
BATCH_QUEUE_POLL = 0.1
# Between questions whether a change is in sync. They double, since each counts against the rate.
FIRST_SYNC_POLL = 0.5
# Route 53 mostly takes under a minute, and this much is added to it at worst.
LONGEST_QUICK_SYNC_POLL = 4.0
# After these four minutes a change is stuck, and is asked about as seldom as a failure.
QUICK_SYNC_POLLS = 60
# Records that find another's question under way come back for its answer after this.
SYNC_POLL_TAKES = 0.25
# A longer pause is reported, and does not hold the batch.
MAX_PAUSE_IN_PLACE = 10.0
# Each holds a connection to the API server, for a minute if the webhook hangs.
WEBHOOK_CALLS = {"shared": 4, "own": 4, "most": 256}
# The shortest life that the API server gives a token.
SERVICE_ACCOUNT_TOKEN_LASTS = 600
# As long as the provider's call that waits for it.
SERVICE_ACCOUNT_TOKEN_TIMEOUT = 60
# Likewise.
NAME_SERVER_LOOKUP_TIMEOUT = 60
# For each tenant. One that names more lists of resolvers loses only its own caches.
DNS_VIEWS_KEPT = 16
# Nothing in a view's caches is older than a minute, so an idle one is worth nothing after this.
IDLE_DNS_VIEWS_KEPT_FOR = 60.0
# Unbound follows this many.
MAX_CNAMES = 11
# One lost datagram costs a second.
DNS_UDP_TIMEOUTS = (1.0, 2.0)
# For TCP and HTTPS, which need a handshake first.
DNS_STREAM_TIMEOUT = 4.0
# A server that has gone silent is still asked every time, but is not waited for.
SILENT_SERVER_TIMEOUT = 0.3
# Then it gets a whole wait again, in case it is only slow.
SERVER_COUNTS_AS_SILENT_FOR = 60.0
# A burst larger than this overflows a server's socket buffer or meets its rate limit.
QUESTIONS_PER_SERVER = {"shared": 32, "own": 4, "most": 128}
# Tenants choose the servers, so their number needs a bound.
SILENT_SERVERS_REMEMBERED = 1024
# The protocol's own limit.
DNS_MESSAGE_BYTES = 65_535
# Delegations change, whatever their TTL says.
DELEGATION_REMEMBERED = 60
# Real names are delegated two or three times below their registry.
MAX_REFERRALS = 8
# The root has 13, and few zones have more.
MAX_NS_HOSTS = 16
# Two for each of those hosts. Each is asked at every look.
MAX_NS_ADDRESSES = 32
# For a question on which all of a zone's servers agree.
SERVERS_SAMPLED = 3
# A private network may have no way to the parent's servers, and must not wait long to learn that.
PARENT_ZONE_PATIENCE = 2.0
# Two signers that both roll their keys have eight. A tenant's zone could list hundreds.
MAX_DNSSEC_KEYS = 16
# For one set. Each takes up to a millisecond of the event loop, and the first is mostly good.
MAX_SIGNATURES_TRIED = 4
# Unbound allows a tenth of a signature's lifetime, within these bounds.
SIGNATURE_CLOCK_SKEW = (3600, 86_400)

# The self-check's requests

# The CA gives a resolver about as long.
SITE_LOOKUP_TIMEOUT = 10.0
# And about as long to a site.
PROBE_TIMEOUT = 10.0
# Let's Encrypt refuses a body of this size or more.
ANSWER_BODY_BYTES = 128
# Above what any proxy adds.
ANSWER_HEADER_BYTES = 64 * 1024
# A solver's whole answer fits, so it can be parsed once for all probes.
ANSWER_FIRST_READ = 2048
# That of cert-manager's solver pod, in thousandths. Quotas and LimitRanges were sized for it.
RATIONED_MILLICPU = 100
# With one replica in three lagging, thirty probes all miss it five times in a million.
PROBE_WAVES = 3
# Few enough at once for a small ingress controller.
PROBES_A_WAVE = 10
# So that a balancer which picks by load picks anew.
BETWEEN_WAVES = 0.025
# Under the strictest rate limits that sites set.
BETWEEN_PACED_PROBES = 1.0
# Each is probed, and a tenant chooses how many there are.
MAX_SITE_ADDRESSES = 32
# Let's Encrypt follows no more.
MAX_REDIRECTS = 10

# The API server

# The API server allows an aggregated call, such as a webhook solver's, no longer.
SLOW_CALL_SECONDS = 60
# An admission webhook may take 30 s, and its refusal says more than a timeout would.
API_TIMEOUT = 35.0
# The API server is near, and a dead address must not use up a leader's time to renew.
API_CONNECT_TIMEOUT = 5.0
# A page is in memory whole, with all that tenants have put into its objects.
LIST_PAGE_SIZE = 100
# More at once only queue in the API server. The reserve is for when an admission webhook hangs.
API_CALLS = {"shared": 32, "own": 4, "most": 128}
# A pass asks for an object's last state within moments of its end.
DEPARTED_OBJECTS_KEPT = 256
# Every call under way is refused when a token expires, and one login serves them all.
RELOGIN_SECONDS = 10
# Real objects nest about ten deep.
MAX_JSON_DEPTH = 100
# With fewer brackets than this, no nesting can exhaust Python's stack, now or in a comparison.
SURELY_SHALLOW_BRACKETS = 300
# Far more than all the settings of an issuer take together.
CACHED_ANNOTATION_BYTES = 16 * 1024
# Of labels, annotations, finalizers or conditions. Real objects have a handful.
CACHED_ITEMS = 32
# Of one field of a spec or status. The largest real ones are pod templates of a few kB.
CACHED_FIELD_BYTES = 32 * 1024
# Of a name or message. We show at most 1,000 characters of one.
CACHED_TEXT_LENGTH = 2048
# With the two below it adds up to under a minute, the longest that blindness goes unnoticed.
WATCH_SECONDS = 40
# The server sends a bookmark 2 s before the end, so a live watch is heard this close to it.
WATCH_LEEWAY = 5.0
# For the calls that only show whether we can see, which cost the server next to nothing.
SIGHT_TIMEOUT = 10.0
# The shortest watch that can be asked for. It shows that watches work again.
TRIAL_WATCH_SECONDS = 1
# Most breaks are mended at the first try.
FIRST_WATCH_RETRY = 0.1
# An API server that is back is noticed this soon.
LONGEST_WATCH_RETRY = 5.0
# A CRD, a right or a namespace that is missing stays so for long.
ABSENT_KIND_RETRY = 10.0
# An API server that restarts or sheds load is not worth a warning.
WATCH_FAILURES_BEFORE_WARNING = 6

# Input

# Each may be asked in turn, and a tenant lists them.
MAX_NAMESERVERS = 16
# For a TTL or a wait. No challenge is worth waiting longer for.
LONGEST_DNS_SETTING = 86_400
# DNS allows no longer name.
MAX_NAME_LENGTH = 253
# Solver blocks up to this size are kept once for all of an issuer's challenges.
LARGEST_SHARED_BLOCK = 4096
# Of a duration's text. Real ones have a few characters.
MAX_DURATION_LENGTH = 64

# Shared by all connections

# Of each kind. More than the names in the largest burst.
LOOKUPS_REMEMBERED = 4096
# For systems that claim to have no hard limit, and then refuse a higher one than this.
FILES_WITHOUT_HARD_LIMIT = 10_240
# Self-checks and DNS questions each get this many sockets, or a quarter of the limit if less.
MOST_SOCKETS_OF_A_KIND = 1024

# Listening ports

# As many may wait to be accepted as may be open.
LISTEN_BACKLOG = 512
# Headers included. Above what a CA and the proxies before us send together.
REQUEST_BYTES = 32 * 1024
# Of the first line and of each header. Apache allows the same.
REQUEST_LINE_BYTES = 8190
# Apache allows the same.
REQUEST_HEADERS = 100
# For a handshake, a request or the wait for the next. The CA itself is no more patient.
CONNECTION_IDLE_SECONDS = 10.0
# On a port that faces the internet. Each may hold a request of the largest size.
HTTP01_CONNECTIONS = 512
# It has one token to serve, and 64 MiB to do it in.
SOLVER_POD_CONNECTIONS = 128
# Time for a client to read its refusal before the connection is reset.
REFUSAL_LINGERS_FOR = 1.0
# At a stop. An answer from memory takes far less, and a client that waits for DNS tries again.
LISTENER_GRACE = 0.5
# Often enough to see a fault as it happens, and at most some megabytes a day.
BETWEEN_LOG_LINES = 1.0

# serve: the API

# Not counting those of known clients whose requests are under way.
SERVE_API_CONNECTIONS = 256
# Each holds a connection, for minutes if it waits for DNS.
SERVE_REQUESTS = 1024
# More than the names of two of the largest certificates.
REQUESTS_OF_A_CLIENT = 256
# A client may have this many under way whatever the others have.
RESERVED_REQUESTS_OF_A_CLIENT = 8
# The largest real one has a name, a token and a key authorization.
SERVE_BODY_BYTES = 4096
# Exact enough to find a credential that nobody uses, without a write for each request.
LAST_USE_RESOLUTION = 60.0
# A bcrypt check takes a twentieth of a second, so guesses at one account must not queue up.
BCRYPT_CHECKS_OF_AN_ACCOUNT = 4
# Registration needs no credential, so it must not be able to fill the disk.
MAX_CLIENTS_FOR_REGISTRATION = 100_000
# Long enough to reach every host. A password that is to last for longer is not being replaced.
LONGEST_PASSWORD_OVERLAP = 365 * 86_400
# Two of the largest certificates that CAs issue. A client has this much however full the store is.
ANSWERS_RESERVED_FOR_A_CLIENT = 200
# CAs refuse a large answer, so one more could fail every challenge at the name.
MAX_VALUES_PER_NAME = 32
# The longest key authorization fits, with white space after it.
WEBROOT_FILE_BYTES = 256
# Thousands of zones and clients fit.
CONFIG_FILE_BYTES = 1024 * 1024
# An authorization lasts about a week, and no answer is of use after it.
LONGEST_LIFETIME = 7 * 86_400
# For a value to show. No ACME client is worth keeping waiting for longer.
LONGEST_SERVE_WAIT = 3600

# serve: the store

# A client is told soon enough to try another server within its own time limit.
STORE_QUERY_SECONDS = 5.0
# Shorter than a query's limit, so that the message names the lock.
STORE_LOCK_SECONDS = 3.0
# Reading or copying a full store.
STORE_BULK_SECONDS = 120.0
# What each write to a shared store takes longer. A busy server reads twice in this time.
MIRROR_LAG = 0.05
# A database that is slower than this counts as away, and the CA is answered from what is known.
MIRROR_PATIENCE = 1.0
# Once it has failed, only long enough to connect again if it is back.
MIRROR_PATIENCE_AFTER_FAILURE = 0.25
# Half a minute of writing at full speed. A server that is further behind reads everything again.
STORE_CHANGES_KEPT = 10_000
# Few enough that a client's write does not wait long behind their removal.
EXPIRED_IN_ONE_STEP = 200
# Checking a full SQLite store reads all of it. A verdict stands this many times as long as it took.
HEALTH_STANDS_FOR_COST_TIMES = 20
# A check that timed out is still repeated soon, so that recovery shows.
HEALTH_STANDS_AT_MOST = 5.0
# How late an expiry, or a line in the audit log about a client, may be.
BETWEEN_CHORES = 1.0
# Lets requests in between the steps of a long job.
BETWEEN_STEPS_OF_A_CHORE = 0.01

# serve: values at providers

# lego gives a request 30 s.
SERVE_WRITE_SECONDS = 25.0
# For all of a name's CNAMEs. It leaves most of a request's time for the write.
SERVE_LOOKUP_SECONDS = 8.0
# A write waits for its turn before it is sent.
SERVE_WRITE_LANDS_WITHIN = SERVE_WRITE_SECONDS + LATE_WRITE_LANDS_WITHIN
# Credentials that are refused can be mended only by hand, and with a restart or a reload.
SERVE_REMOVAL_PATIENCE = 86_400.0
# Longer than one try at a removal. After it, a server that died holds nobody up.
REMOVAL_CLAIM_LASTS = 30.0
# Another server's removal of the same value usually ends within this.
REMOVAL_CLAIM_POLL = 0.25
# Before `serve` or `providers test` looks again, where the rules name no time.
USUAL_TXT_RETRY = 1.0

# serve: the built-in DNS

# As acme-dns has it. A resolver must not hold on to an answer that lacks the next value.
BUILTIN_TTL = 1
# Of the zone's own NS, SOA and address records, which change only with the config.
BUILTIN_FIXED_TTL = 3600
# A question with every option that resolvers add, padding included, is far smaller.
DNS_QUERY_BYTES = 1232
# Besides its question, a real query has EDNS and perhaps a signature.
DNS_QUERY_RECORDS = 4
# When there are more, the one that has been quiet longest is closed, so the CA always gets in.
DNS_CONNECTIONS = 256
# A few milliseconds of work, after which HTTP requests get their turn.
DNS_QUERIES_IN_ONE_TURN = 64
# The largest UDP reply that no common path fragments.
DNS_UDP_REPLY_BYTES = 1232
# A UDP query's sender can be forged. Up to this many times its size, a reply is of little use for
# flooding someone; QUIC allows the same.
MAX_AMPLIFICATION = 3
# Larger ones are few in real use. Past this number, the sender is told to ask again over TCP.
LARGE_UDP_REPLIES_A_SECOND = 20

# Commands

# Several lost packets. hook.sh has this and the next written out.
HOOK_CONNECT_TIMEOUT = 10
# The server ends a wait itself, after an hour at most. This only covers one that vanishes.
HOOK_REPLY_TIMEOUT = LONGEST_SERVE_WAIT + 100
# Only a refusal's cause is of use.
HOOK_REPLY_BYTES = 4096
# A restart takes about as long.
BETWEEN_HOOK_TRIES = 1.0
# The token of `serve check` outlasts the check, and goes by itself if that is killed.
CHECK_TOKEN_LASTS = 300.0
# The port is on this host, and a person is waiting.
OWN_PORT_TIMEOUT = 3.0
# A person waits for `providers test`, which names a record that it could not remove.
TEST_REMOVAL_TRIES = 3
LONGEST_TEST_REMOVAL_PAUSE = 15.0
# A plugin that hangs must not keep `providers list` from showing the others.
LISTED_IMPORT_TIMEOUT = 20
# In a pipe or a CI log, where each stays.
BETWEEN_PROGRESS_LINES = 5.0
