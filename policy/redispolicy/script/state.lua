-- The key's state: reading it, noticing that the server has lost some of it, and keeping its
-- counters in step with the limits that members state. It is JSON, in the field 'state':
--
--   base      the Unix time that key times count from. It is a string, to keep all its digits.
--   now       the time of the latest call.
--   id        changes whenever the key is made afresh, or turns out to have missed writes.
--   epoch     when the ID last changed.
--   calm      the end of the quiet period, in which members restore what the key has lost.
--   pause     until when the API has asked the fleet to wait.
--   expires   when the key will have nothing left to remember.
--   logs      how many prefixes newLog has given out.
--   counters  the counters, by ID. See counters.lua.
--   members   a record of each member that has called lately, by name. See below.
--   queue     the waitlist. See waitlist.lua.
--   journal   only for a Tracker. See credit.lua.

local KEY_LINGER = 1e6 -- how long a key outlasts its contents; keyLinger in args.go
local MEMBER_MEMORY = 1e7 -- how long a member's latest call and its expired hold are remembered

-- After 3 years a key time has 15 digits, and only 14 are stored. From then on it is rounded down
-- to a multiple of OLD_KEY_STEP, so that it reads back unchanged.
local OLD_KEY_AGE, OLD_KEY_STEP = 1e14, 100

local args = cjson.decode(ARGV[1])
local me = args.member
local serverTime = redis.call('TIME')
local unixTime = serverTime[1] * 1e6 + serverTime[2]

local stored = redis.call('HGET', key, 'state')
state = stored and cjson.decode(stored) or {
  base = string.format('%d', unixTime), epoch = 0, now = 0, pause = 0, calm = 0, logs = 0,
  counters = {}, members = {}, queue = {},
}
state.id = state.id or state.base
local counters = state.counters

local base = tonumber(state.base)
if unixTime - base < state.now then
  -- The server's clock has gone back. Move the base, so that key time carries on from where it was.
  base = unixTime - state.now
  state.base = string.format('%d', base)
end
now = unixTime - base
if now >= OLD_KEY_AGE then now = now - now % OLD_KEY_STEP end

-- The elements of a member's record: the number of its latest call, when that came, and until
-- when the member is taken to have jobs running.
local SEQ, CALLED_AT, RUNS_UNTIL = 1, 2, 3
local myRecord = state.members[me]

-- A call may arrive twice, or after the member's next one. Only a new call may change anything on
-- the member's behalf.
local isNewCall = not myRecord or args.seq > myRecord[SEQ]

-- The member knows the key if the key has all that the member last saw in it.
local knowsKey = args.keyID == state.id

-- Reports whether the key is older than the member's latest reply, although it has the same ID.
-- That happens when a replica that missed some writes takes over.
local function hasMissedWrites()
  if args.keyTime > state.now then return true end
  if myRecord then return myRecord[SEQ] < args.acked end
  return now < args.keyTime + MEMBER_MEMORY -- The member's record should still be there.
end

-- Gives the key a new ID, which has every member restore what it saw. What the counters still have
-- is marked as restored, so that members add only the difference.
local function changeKeyID()
  state.id = string.format('%d', max(unixTime, tonumber(state.id) + 1))
  state.epoch = now
  knowsKey = false
  for _, c in pairs(counters) do
    advance(c, now)
    c.restored = c.used
    c.restoredUntil = now + refillTime(c, c.cap)
  end
end

local function forgetIdleMembers()
  for member, record in pairs(state.members) do
    local forgetAt = max(record[CALLED_AT] + MEMBER_MEMORY, record[RUNS_UNTIL] or 0)
    if forgetAt <= now then state.members[member] = nil end
  end
end

-- A member states a counter by sending arguments for it, which are a counterArgs in wire.go.
local statedList = matchSpellings(args.counters, counters)
local statedByID = {}
for _, stated in ipairs(statedList) do statedByID[stated.id] = stated end

-- Returns the arguments of the member's first counter of a resource, or nil if it has none.
local function statedForResource(resource)
  for _, stated in ipairs(statedList) do
    if normalResource(stated.lane) == normalResource(resource) then return stated end
  end
end

-- Reports whether nobody has stated a counter for so long that it has had time to refill.
local function isAbandoned(c)
  if c.edges and now < c.edges[2] then return false end -- The window that was last stated is still open.
  return now >= c.till + refillTime(c, c.cap)
end

-- Returns the arguments by which this call charges a counter, or nil if it does not.
--
-- Members may disagree during a deploy. A counter that only others state is charged what this member
-- spends of the same resource. Credit in a unit that this member has not met is charged as requests.
local function chargedBy(id, c)
  if statedByID[id] then return statedByID[id] end
  if isAbandoned(c) then return nil end
  local stated = statedForResource(c.lane)
  if not stated and c.kind == 'credit' then return statedForResource('credit requests') end
  return stated
end

-- Returns when the total of a fixed window or a bucket is taken to have begun to build up.
local function totalBegan(c)
  if c.kind == 'rate' then return now - min(c.used / c.count, 1) * c.per end
  local began = (c.ends or now) - c.per
  for _, edge in ipairs(c.edges or {}) do
    if edge <= now then began = edge end
  end
  return began
end

-- Returns how much of a counter's use a new limit takes over, if that limit remembers a spend for
-- span and counts those after the time since. The second result is the time from which that amount
-- is taken to have been spent evenly until now.
--
-- Only a log knows when each spend was made. Any other counter gives all of its use to a limit that
-- is at least as long, and a share by time to a shorter one, as spread.go in package saved explains.
local function spentAfter(c, since, span)
  if c.log then
    local spent = c.used
    for i = c.first, c.after - 1 do
      local time, amount = readEntry(c, i)
      if time > since then break end
      spent = spent - amount
    end
    return spent, now
  end
  if span >= c.per or c.kind == 'credit' then return c.used, now end

  local began = min(totalBegan(c), now)
  local total = endingTogether(c)
  if began < since then total = total * (now - since) / (now - began) end
  local late = c.late and spentAfter(c.late, since, span) or 0
  return total + late, max(began, since)
end

-- How many spends an even spread is made of; spreadParts in package saved.
local SPREAD_PARTS = 32

-- Charges a new counter n, spent evenly from the time from until now. Only a log can date spends
-- in the past, so any other counter is charged now.
local function spendEvenly(c, from, n)
  if not c.log then return spend(c, now, n) end
  local counted = 0
  for i = 1, SPREAD_PARTS do
    local spentByThen = floor(n * i / SPREAD_PARTS)
    spend(c, ceil(from + (now - from) * i / SPREAD_PARTS), spentByThen - counted)
    counted = spentByThen
  end
end

-- Returns a new counter, how much it should start with as spent, and from when. So that changing a
-- limit does not reset the count, it takes over the holds and the largest use of the counters of
-- its resource.
local function newCounter(stated)
  local c = {
    kind = stated.kind, lane = stated.lane, cap = stated.cap, count = stated.count, per = stated.per,
    used = 0, at = state.now, till = 0, holds = {},
  }
  if c.kind == 'rolling' or c.kind == 'gate' then
    c.log = newLog()
    c.first, c.after = 0, 0
  elseif c.kind == 'fixed' then
    c.clear = c.at -- There is no earlier window, so any of its spends can be refunded.
  elseif c.kind == 'credit' then
    c.used = UNLIMITED
    c.total, c.mark, c.ends = 0, 0, 0
  end

  local inherited, spentFrom = 0, now
  local span = refillTime(c, c.cap)
  local countsSince = now - span
  -- A calendar window counts from its start, which can be more than per ago in a long month. The
  -- start is ahead of now only if a member's first call comes from a clock that is fast.
  local windowStart = stated.edges and stated.edges[1] - base
  if windowStart and windowStart <= now then countsSince = windowStart - 1 end
  for _, old in pairs(counters) do
    if normalResource(old.lane) == normalResource(c.lane) then
      advance(old, now)
      local spent, from = spentAfter(old, countsSince, span)
      -- Of equal amounts the later counts, so that the order of the counters does not matter.
      if spent > inherited or spent == inherited and from > spentFrom then inherited, spentFrom = spent, from end
      for holder, hold in pairs(old.holds) do c.holds[holder] = {hold[AMOUNT], hold[EXPIRES]} end
    end
  end
  return c, min(ceil(inherited), c.cap), spentFrom
end

-- Makes the counters that the member states and the key lacks, and updates calendar boundaries.
local function addStatedCounters()
  for _, stated in ipairs(statedList) do
    local c = counters[stated.id]
    local inherited, spentFrom = 0, now
    if not c then
      c, inherited, spentFrom = newCounter(stated)
      counters[stated.id] = c
    end
    local edges = stated.edges
    if edges then c.edges = {edges[1] - base, edges[2] - base, edges[3] - base} end
    if inherited > 0 then spendEvenly(c, spentFrom, inherited) end
  end
end

-- Applies the limit that the member states for a counter.
--
-- The strictest limit that has been stated in the last lease binds every member. c.till is when it
-- stops binding. c.by is the member that stated it, or '' if several did. A member that is alone
-- in stating a limit may raise it at once.
local function applyLimit(c, stated)
  local rateDifference = stated.count * c.per - c.count * stated.per -- negative if stated is slower
  local stricter = stated.cap < c.cap or rateDifference < 0
  local same = stated.cap == c.cap and rateDifference == 0
  if now >= c.till or c.by == me then
    c.cap, c.count, c.per = stated.cap, stated.count, stated.per
    c.by = me
    c.till = now + args.lease
  elseif stricter or same then
    c.cap = min(c.cap, stated.cap)
    if rateDifference < 0 then c.count, c.per = stated.count, stated.per end
    c.by = ''
    c.till = max(c.till, now + args.lease)
  end
end

-- Reports whether a counter's limit is another member's, and not what this one states.
local function hasOthersLimit(id, c)
  local stated = statedByID[id]
  return not stated or stated.cap ~= c.cap or stated.count ~= c.count or stated.per ~= c.per
end

