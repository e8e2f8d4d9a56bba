-- Holds, and a member's report of what became of its own.
--
-- A hold is all that a member has been granted or has in flight. It counts against the capacity,
-- and none of it comes back with time. So a job that starts late on its grant cannot exceed the limit.
--
-- Each report replaces the member's hold. A hold that expires first counts as spent in full at its
-- expiry, which is the latest that the member could have spent it. The counter remembers that in
-- c.lapsed, as {amount, since} for each member, so that a late report can refund it.

local held = {} -- the sum of each counter's holds, by its ID

-- Spends a counter's expired holds. isReporting means that this call replaces the member's own,
-- which is therefore left alone.
local function expireHolds(c, isReporting)
  for holder, expired in pairs(c.lapsed or {}) do
    if expired.since + MEMBER_MEMORY <= now then c.lapsed[holder] = nil end
  end
  for holder, hold in pairs(c.holds) do
    local aboutToBeReplaced = isReporting and holder == me
    if hold[EXPIRES] <= now and not aboutToBeReplaced then
      local spentAt = spend(c, hold[EXPIRES], hold[AMOUNT], true, true)
      c.lapsed = c.lapsed or {}
      c.lapsed[holder] = {amount = hold[AMOUNT], since = spentAt}
      c.holds[holder] = nil
    end
  end
end

-- Replaces the member's hold with what it says that it has spent and still keeps.
local function replaceHold(c, stated)
  local hold = c.holds[me]
  local expired = c.lapsed and c.lapsed[me]
  if args.spentHold then
    -- The report leaves the old hold out. If that has expired, it has been counted already.
    if hold then spend(c, min(hold[EXPIRES], now), hold[AMOUNT], true) end
  elseif expired then
    -- The old hold was counted in full, and the report has the true amount.
    advance(c, now)
    refund(c, expired.since, expired.amount)
  end
  if expired then c.lapsed[me] = nil end
  spend(c, now - (stated.age or 0), stated.spent or 0, stated.mayBeEarlier)
  c.holds[me] = stated.keep and {stated.keep, now + stated.ttl}
end

-- Applies a member's refunds, unless there is a risk that they have been applied before. A call
-- that has been repeated for long may have acted once and been forgotten, with its member's record.
local function applyRefunds(c, refunds)
  local surelyNotApplied = (args.age or 0) < MEMBER_MEMORY / 2
  if not knowsKey or not surelyNotApplied then return end
  for _, pair in ipairs(refunds) do refund(c, pair[1], pair[2]) end
end

-- Applies the member's summary of the API's answers.
local function applyAnswers(c, update)
  if not knowsKey then
    -- The update's totals are those of another key, so only its remaining count can be used.
    update.ceiling = update.remaining
    update.totalBefore = c.mark
  end
  applyCreditUpdate(c, update)
end

-- Applies a new call's report to one counter.
local function reportTo(id, c)
  local stated = statedByID[id]
  if stated and not knowsKey then
    if stated.seen then restore(c, stated.seen, stated.seenFor) end
    if stated.seenCredit then restoreCredit(c, stated.seenCredit) end
  end

  local charge = chargedBy(id, c)
  if charge then replaceHold(c, charge) end
  advance(c, now)

  if stated then
    applyLimit(c, stated)
    if stated.refunds then applyRefunds(c, stated.refunds) end
    if stated.credit then applyAnswers(c, stated.credit) end
  elseif c.by == me then
    -- Only this member stated the counter, and it no longer does.
    c.by = ''
    c.till = min(c.till, now)
  end
end

-- Reports whether any member but except has a hold or running jobs, and so may yet give something
-- back. It also returns when the first of those holds expires, or nil if there are none.
local function anyBusy(except)
  local firstExpiry
  for _, c in pairs(counters) do
    for holder, hold in pairs(c.holds) do
      if holder ~= except then firstExpiry = min(firstExpiry or hold[EXPIRES], hold[EXPIRES]) end
    end
  end
  if firstExpiry then return true, firstExpiry end
  for member, record in pairs(state.members) do
    if member ~= except and (record[RUNS_UNTIL] or 0) > now then return true, nil end
  end
  return false, nil
end

-- Reports whether some member may yet send a refund. One that last said that it had jobs running may
-- only be slow, so it counts for as long as it is remembered, and not just for its lease.
local function refundMayCome()
  if args.running or anyBusy(me) then return true end
  for member, record in pairs(state.members) do
    if member ~= me and record[RUNS_UNTIL] then return true end
  end
  return false
end

-- Drops what a counter keeps only for refunds, once no refund can come.
local function dropRefundHistory(c)
  if c.lapsed and not next(c.lapsed) then c.lapsed = nil end
  local hasHistory = c.archive or (c.lows and #c.lows > 1)
  if hasHistory and not c.lapsed and not refundMayCome() then forgetTroughs(c) end
end

-- Brings every counter up to the present, applies the report of a new call, and fills in held.
local function applyReport()
  for id, c in pairs(counters) do
    if isNewCall then
      reportTo(id, c)
      dropRefundHistory(c)
    else
      advance(c, now)
    end
    held[id] = 0
    for _, hold in pairs(c.holds) do held[id] = held[id] + hold[AMOUNT] end
  end
end

-- Adds the member's page to the journal, if it has one. Returns whether the member has read every
-- page. A page that it has just added counts as unread, since it has yet to replay that.
local function applyJournal(journalArgs)
  state.journal = state.journal or {first = 0, next = 0, granted = {}}
  local journal = state.journal
  if journal.granted[me] and journalArgs.holdsGrant then
    journal.granted[me] = now + journalArgs.grantFor
  else
    journal.granted[me] = nil
  end
  if journalArgs.page then writePage(journal, unixTime, journalArgs.page) end
  return knowsKey and journalArgs.nextPage == journal.next
end

