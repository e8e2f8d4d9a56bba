-- One call from a member. The package's doc.go explains the protocol and defines its words, and
-- wire.go describes the arguments and the reply.
--
-- script.go joins the files in this order, and each uses what those before it define:
--
--   common.lua     a few names that all of them use
--   refundcap.lua  how much of a refund a bucket may give back
--   counters.lua   the arithmetic of each kind of counter
--   credit.lua     a Tracker's credit and journal
--   spelling.lua   units that members spell in different ways
--   state.lua      reads the arguments and the key's state, and applies members' limits
--   report.lua     holds, and the member's report
--   waitlist.lua   tickets and notifications
--   grant.lua      a grant, or how long to wait
--   main.lua       runs the steps, saves the state and builds the reply

-- Applies the member's pause, if the fleet may not know of it. Returns whether that lengthened the
-- fleet's pause.
local function applyPause()
  local resumeAt = now
  if args.pause and (args.pauseIsNew or not knowsKey) then resumeAt = now + args.pause end
  local lengthened = resumeAt > max(state.pause, now)
  state.pause = max(state.pause, resumeAt)
  return lengthened
end

-- Starts or lengthens the quiet period, if the member expected a key that the server has lost. Idle
-- members would not find that out, so the loss is published.
local function applyQuietPeriod()
  if knowsKey or not args.quietPeriod then return end
  local quietUntil = state.epoch + args.quietPeriod
  if quietUntil > state.calm then
    state.calm = quietUntil
    redis.pcall('PUBLISH', args.channelPrefix .. 'lost', key)
  end
end

-- The longest duration in a reply. A double holds every integer up to here.
local MAX_DURATION = 9e15

-- Returns the time until at as an integer, or -1 if at is nil.
local function timeUntil(at)
  if not at then return -1 end
  return min(max(ceil(at - now), 0), MAX_DURATION)
end

-- Removes the counters that are no longer needed, and stores the state. Returns when each counter
-- will have recovered, by ID.
local function save()
  -- The key never expires sooner than a member was once told, or that would look like a loss.
  local expires = max(now, state.pause, state.calm, state.expires or 0)
  for _, ticket in ipairs(waitlist) do expires = max(expires, ticket.ends) end

  local recoveries = {}
  for id, c in pairs(counters) do
    local recovery = recoveredAt(c, held[id])
    if c.kind == 'credit' then recovery = max(recovery, c.ends, c.till) end
    recoveries[id] = recovery
    expires = max(expires, recovery)

    local empty = recovery <= now and c.first == c.after
    if empty and not statedByID[id] and isAbandoned(c) then
      dropArchive(c)
      counters[id] = nil
    end
  end

  state.now = now
  state.expires = expires
  redis.call('HSET', key, 'state', cjson.encode(state))
  redis.call('PEXPIRE', key, string.format('%d', (timeUntil(expires) + KEY_LINGER) / 1000))
  return recoveries
end

-- Returns the index, from 0, of the member's counter by which a stored counter is charged. Returns
-- -1 if there is none, or if id is nil.
local function indexInCall(id)
  local charge = id and chargedBy(id, counters[id])
  if not charge then return -1 end
  for i, stated in ipairs(args.counters) do
    if stated == (charge.original or charge) then return i - 1 end
  end
  return -1
end

-- Returns the array that parseReply in wire.go reads.
local function buildReply(decision, journalComplete, recoveries)
  local metered = false
  for _, c in pairs(counters) do metered = metered or c.metered end
  local members = 0
  for _ in pairs(state.members) do members = members + 1 end

  local reply = {
    tonumber(state.id),
    now,
    state.members[me] and state.members[me][CALLED_AT] or now,
    unixTime,
    timeUntil(state.expires),
    timeUntil(state.pause),
    decision.granted,
    timeUntil(decision.due),
    timeUntil(decision.certain),
    timeUntil(decision.recheck),
    indexInCall(decision.blocker),
    members,
    metered and 1 or 0,
    journalComplete and 1 or 0,
    state.journal and state.journal.next or 0,
    decision.hasTicket and 1 or 0,
  }
  for _, stated in ipairs(args.counters) do
    local c = counters[stated.id]
    local last = #reply
    reply[last + 1] = c.cap
    reply[last + 2] = ceil(c.used) + held[stated.id]
    reply[last + 3] = timeUntil(nextRefillAt(c))
    reply[last + 4] = timeUntil(recoveries[stated.id])
    reply[last + 5] = c.total or 0
  end
  if args.journal and state.journal then
    local firstUnread = knowsKey and args.journal.nextPage or 0
    for _, page in ipairs(readPages(state.journal, firstUnread)) do table.insert(reply, page) end
  end
  return reply
end

-- First catch up with what has happened since the key's latest call, and apply the member's report.
if knowsKey and isNewCall and hasMissedWrites() then changeKeyID() end
forgetIdleMembers()
for id, c in pairs(counters) do expireHolds(c, isNewCall and chargedBy(id, c)) end
addStatedCounters()
applyReport()
expireTickets()
pollWaitersIfTurnMissed()

-- Then decide on the member's job. A repeat of a call that has acted gets only the key's counts.
local decision = noDecision()
local newPause = false
local journalComplete = false
if isNewCall then
  state.members[me] = {args.seq, now, args.running and now + args.lease}
  newPause = applyPause()
  applyQuietPeriod()

  local hasReadJournal = false
  if args.journal then
    hasReadJournal = applyJournal(args.journal)
    -- This is worked out before the decision, since a new grant's requests follow every page.
    journalComplete = not incompleteUntil(state.journal)
  end
  decision = decide(hasReadJournal)
end

-- Last, tell the other waiters what has changed for them.
notifyEarlierTurns()
notifyCertainWaits(newPause)

local recoveries = save()
return buildReply(decision, journalComplete, recoveries)
