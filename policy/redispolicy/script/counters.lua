-- The arithmetic of one counter, which mirrors package quota's. Every counter, c, has:
--
--   kind        'rate', 'drip', 'rolling', 'fixed', 'gate' or 'credit'.
--   lane        its resource: what it counts, such as 'unit tokens'.
--   cap         the most that may be in use.
--   count, per  a bucket gets count back in each per. For a window, per is its length, and for a
--               gate it is the cooldown.
--   used, at    how much was spent and had not come back at the time at.
--   holds       for each member, what it holds and until when. See report.lua.
--   till, by    until when its limit binds, and who stated that. See state.lua.
--
-- A rate and a drip are buckets, and their use is also called their debt. A drip has ends, the
-- time of its next refill. A gate counts a slot as held while its job runs, and then as spent for
-- the cooldown. The other kinds' fields are described below, and in credit.lua.

local AMOUNT, EXPIRES = 1, 2 -- the elements of a hold

-- A rolling window and a gate keep a log of their spends. Each entry is {time, amount}, in a field
-- of its own, so that a call reads only the entries that it needs. Such a counter has:
--
--   log             the prefix of those fields' names, which end with the entry's number.
--   first, after    the number of the oldest entry, and of the next one to be added.
--   oldest, newest  no entry is earlier than oldest, and newest is the time of the last.

-- Past this many entries, a log merges spends that are less than per / LONG_LOG apart.
local LONG_LOG = 2048

local function readEntry(c, i)
  local entry = cjson.decode(redis.call('HGET', key, c.log .. i))
  return entry[1], entry[2]
end

local function writeEntry(c, i, time, amount)
  redis.call('HSET', key, c.log .. i, cjson.encode({time, amount}))
end

-- Removes the entries that no longer count at the time t.
local function advanceLog(c, t)
  while c.first < c.after and c.oldest + c.per <= t do
    local time, amount = readEntry(c, c.first)
    c.oldest = time
    if time + c.per > t then break end
    redis.call('HDEL', key, c.log .. c.first)
    c.used = c.used - amount
    c.first = c.first + 1
  end
end

-- Adds n to a log at the time t, or at the time of its newest entry if that is later. Two spends
-- that are merged both get the later time, so neither comes back too soon.
local function appendToLog(c, t, n)
  local length = c.after - c.first
  local merge = false
  if length == 0 then
    c.oldest = t
  else
    t = max(t, c.newest)
    local step = c.per / LONG_LOG
    local closeInLongLog = length > LONG_LOG and floor(c.newest / step) == floor(t / step)
    merge = c.newest == t or closeInLongLog
  end
  if merge then
    local _, amount = readEntry(c, c.after - 1)
    writeEntry(c, c.after - 1, t, amount + n)
  else
    writeEntry(c, c.after, t, n)
    c.after = c.after + 1
  end
  c.newest = t
end

-- Returns when n more of a log's capacity will be free. If that is more than it has counted, the
-- rest is held, and is taken to be spent now.
local function whenLogFrees(c, n)
  if n > c.used then return now + c.per end
  if n == c.used then return c.newest + c.per end
  for i = c.first, c.after - 1 do
    local time, amount = readEntry(c, i)
    n = n - amount
    if n <= 0 then return time + c.per end
  end
  return c.newest + c.per
end

-- Gives back up to n of a spend that a log counted at spentAt or later. It takes from the
-- earliest such entries, which is the safe choice, since those would have come back soonest.
local function refundFromLog(c, spentAt, n)
  if spentAt + c.per <= now then return end -- The spend may have come back already.
  local i = c.after
  while i > c.first and readEntry(c, i - 1) >= spentAt do i = i - 1 end
  while n > 0 and i < c.after do
    local time, amount = readEntry(c, i)
    local refunded = min(n, amount)
    writeEntry(c, i, time, amount - refunded)
    c.used = c.used - refunded
    n = n - refunded
    i = i + 1
  end
  -- Remove empty entries from the end, so that c.newest is the time of a real spend.
  while c.first < c.after do
    local time, amount = readEntry(c, c.after - 1)
    c.newest = time
    if amount > 0 then break end
    c.after = c.after - 1
    redis.call('HDEL', key, c.log .. c.after)
  end
end

-- A fixed window mirrors quota.Fixed, whose comment gives the reasons. It has:
--
--   ends   when the open window is surely over, or nil if none is open.
--   clear  no spend of an earlier window was counted at this time or later.
--   edges  for a calendar window, the nearest boundaries. Members send them, because the server
--          knows no time zones.
--   opens  the earliest that the API's window can have opened, or nil if that is unknown. It
--          is the time of a grant that found nothing counted and nothing held.
--   late   a log of the spends that may have reached a later window of the API's, which are all
--          those counted from late.since on. It is nil while there are none.
--
-- c.used includes c.late.used. A calendar window needs neither opens nor late.

-- Returns the end of the window that a spend at the time t would open.
local function windowEnd(c, t)
  if not c.edges then return t + c.per end
  for _, edge in ipairs(c.edges) do
    if t < edge then return edge end
  end

  -- A delayed call or an expired hold can come after the last known boundary. Its window must still
  -- end on the calendar, or the count would be cleared in the middle of one of the API's windows.
  local lastEdge = c.edges[3]
  local length = lastEdge - c.edges[2]
  local windowsBegun = floor((t - lastEdge) / length) + 1
  return lastEdge + windowsBegun * length
end

-- Returns how much of a fixed window's use comes back at c.ends.
local function endingTogether(c)
  return max(c.used - (c.late and c.late.used or 0), 0)
end

-- Reports whether a spend that a fixed window counts at t belongs in c.late. mayBeEarlier means
-- that its request may have reached the API before t.
local function isLate(c, t, mayBeEarlier)
  if c.edges then return false end
  if c.late then return true end
  local surelyInWindow = c.opens and t < c.opens + c.per
  return mayBeEarlier and not surelyInWindow
end

local advance

local function advanceFixed(c, t)
  local wasInUse = c.ends or c.late
  local together = endingTogether(c)
  if c.ends and t >= c.ends then
    together = 0
    c.ends, c.opens = nil, nil
  end
  if c.late then
    advance(c.late, t)
    if c.late.first == c.late.after then c.late = nil end
  end
  c.used = together + (c.late and c.late.used or 0)
  if wasInUse and not c.ends and not c.late then c.clear = min(c.at + 1, t) end
end

-- A rate's debt is a fraction, which a double cannot hold exactly. Left alone, the error would
-- grow with each call, so a wait would depend on when members happened to call: 15 s after one
-- history, and 15.000001 s after another.
--
-- But the true debt is always a whole number of parts, each 1/per of a unit, because a spend adds
-- per parts and a microsecond pays off count of them. So rounding to the nearest part removes the
-- error. That works if per is a whole number, and the stored digits can tell one part from the next.
local MAX_EXACT_PARTS = 1e13

-- Returns an amount of a rate as a whole number of parts, or nil if that cannot be done exactly.
local function wholeParts(c, amount)
  local parts = amount * c.per
  if c.per % 1 ~= 0 or parts > MAX_EXACT_PARTS then return nil end
  return floor(parts + 0.5)
end

-- Lowers a bucket's debt by n.
local function payDebt(c, n)
  c.used = max(c.used - n, 0)
  local parts = c.kind == 'rate' and wholeParts(c, c.used)
  if parts then c.used = parts / c.per end
end

-- Brings a counter forward to the time t, giving back what has come back by then.
function advance(c, t)
  if t < c.at then return end
  if c.kind == 'rate' then
    payDebt(c, (t - c.at) * c.count / c.per)
  elseif c.kind == 'drip' then
    if c.used > 0 and t >= c.ends then
      local refills = floor((t - c.ends) / c.per) + 1
      payDebt(c, refills * c.count)
      c.ends = c.ends + refills * c.per
    end
  elseif c.kind == 'fixed' then
    advanceFixed(c, t)
  elseif c.log then
    advanceLog(c, t)
  end
  c.at = t
end

-- Returns when n more of a counter's capacity will be free, if all that is held were spent now.
local function whenFree(c, n)
  if c.kind == 'rate' then
    local parts = wholeParts(c, n) or n * c.per
    return now + ceil(parts / c.count)
  elseif c.kind == 'drip' then
    local nextRefill = c.used > 0 and c.ends or now + c.per
    return nextRefill + floor((n - 1) / c.count) * c.per
  elseif c.kind == 'fixed' then
    local together = endingTogether(c)
    if c.late and n > together then return whenLogFrees(c.late, n - together) end
    return c.ends or windowEnd(c, now)
  end
  return whenLogFrees(c, n)
end

-- Spends n at the time t, or at the counter's own time if it has moved past t. Returns the time
-- that a refund of this spend must state. mayBeEarlier is as for isLate.
--
-- A bucket knows a reported spend by the time of its call, since that is all that the member is
-- told. It knows an expired hold by its expiry. Otherwise the hold would share a trough with a later
-- spend in the same call, and the refill between the two would not cap the hold's refund.
local function spend(c, t, n, mayBeEarlier, isExpiredHold)
  local gateWithoutCooldown = c.log and c.per == 0
  if n <= 0 or gateWithoutCooldown then return now end
  local previous = c.at
  advance(c, t)
  if c.kind == 'credit' then
    c.used = min(c.used + n, 0)
    c.total = c.total + n
    return now
  end

  local spentAt = now
  if c.log then
    appendToLog(c, t, n)
    spentAt = c.newest
  elseif c.kind == 'fixed' then
    c.clear = c.clear or previous -- The first release made counters without it.
    if isLate(c, c.at, mayBeEarlier) then
      local since = c.ends and previous + 1 or c.clear
      c.late = c.late or {log = newLog(), first = 0, after = 0, per = c.per, used = 0, at = c.at, since = since}
      spend(c.late, c.at, n)
    elseif not c.ends then
      c.ends = windowEnd(c, c.at)
    end
    spentAt = c.at
  else
    if c.kind == 'drip' and c.used == 0 then c.ends = c.at + c.per end
    if isExpiredHold then spentAt = c.at end
    noteTrough(c, spentAt)
  end
  c.used = c.used + n
  return spentAt
end

-- Gives back up to n of an earlier spend. For a window, spentAt is no later than the time at which
-- the spend was counted. For a bucket, it is the time that spend returned.
local function refund(c, spentAt, n)
  if c.log then
    refundFromLog(c, spentAt, n)
  elseif c.kind == 'fixed' then
    local late = c.late
    if late and spentAt >= late.since then
      local before = late.used
      refundFromLog(late, spentAt, n)
      c.used = c.used - (before - late.used)
    elseif c.ends and spentAt >= c.clear then
      c.used = c.used - min(n, endingTogether(c))
    end
  elseif c.clear then
    payDebt(c, capRefund(c, spentAt, n))
  end
end

-- Returns the longest that a spend of n takes to come back, if nothing else is in use.
local function refillTime(c, n)
  if c.kind == 'rate' then return n / c.count * c.per end
  if c.kind == 'drip' then return ceil(n / c.count) * c.per end
  if c.edges then return c.edges[3] - now end
  return c.per
end

-- Returns when some of what is used comes back, or now if nothing is used. For credit it returns
-- the API's reset.
local function nextRefillAt(c)
  if c.kind == 'credit' then return c.ends end
  if c.used <= 0 then return now end
  if c.log then return c.oldest + c.per end
  local partOfNextUnit = c.used - ceil(c.used) + 1
  return whenFree(c, partOfNextUnit)
end

-- Returns when nothing of a counter will be in use, if each of its holds expires and so is spent.
-- held is the sum of those holds.
local function recoveredAt(c, held)
  local usedIsBack = c.used > 0 and whenFree(c, c.used) or now
  local latest = usedIsBack
  for _, hold in pairs(c.holds) do
    local expires = hold[EXPIRES]
    local holdIsBack
    if c.kind == 'fixed' then
      local inOpenWindow = expires < usedIsBack and not isLate(c, expires, true)
      holdIsBack = inOpenWindow and usedIsBack or windowEnd(c, expires)
    elseif c.log then
      holdIsBack = expires + refillTime(c, held)
    else
      holdIsBack = max(usedIsBack, expires) + refillTime(c, held) -- A bucket pays its older debt first.
    end
    latest = max(latest, holdIsBack)
  end
  return latest
end

-- Puts back a use of n that a member saw before the server lost it, and that would have come back
-- after timeLeft.
--
-- Members saw the same spends, so the largest of their figures counts, and not the sum. c.restored
-- is the largest so far, and it applies until c.restoredUntil.
local function restore(c, n, timeLeft)
  local restored = now < (c.restoredUntil or 0) and c.restored or 0
  if c.log then
    -- Take out what this figure has in common with the earlier ones, and spend it again with this
    -- member's date. It would otherwise come back too soon if this member saw later spends.
    advance(c, now)
    refund(c, now - c.per + 1, min(n, restored))
    spend(c, min(now + timeLeft - c.per, now), n)
  elseif c.kind == 'fixed' then
    local wasOpen = c.ends ~= nil
    spend(c, now, n - restored)
    if c.ends and not c.edges then
      -- The window ends when the lost one would have, going by the latest end that a member has given.
      local ends = now + timeLeft
      if wasOpen then ends = max(ends, c.ends) end
      c.ends = min(ends, now + c.per)
    end
  else
    -- Some of a bucket's debt has been paid since the member saw it. timeLeft shows how much is left.
    local refills = timeLeft / c.per
    if c.kind == 'drip' then refills = ceil(refills) end
    n = min(n, ceil(refills * c.count))
    spend(c, now, n - restored)
  end
  c.restored = max(n, restored)
  c.restoredUntil = max(now + timeLeft, c.restoredUntil or 0)
end

