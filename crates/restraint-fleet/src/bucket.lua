-- restraint's retry budget. Levels are millionths of a token; times are microseconds.
local key, token = KEYS[1], 1000000
local capacity, reserve, refill, expiry_ms = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local earned, reconciliations, retries = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local saved = redis.call('HMGET', key, 'level', 'refilled_at')
local level = tonumber(saved[1]) or (ARGV[8] == 'lost' and reserve or capacity)
local refilled_at = math.min(tonumber(saved[2]) or now, now)

local due = math.floor((now - refilled_at) / refill)
level = math.max(0, math.min(capacity, level + due * token))
local spilled = math.max(0, level + earned - capacity)
level = math.min(capacity, level + earned)

reconciliations = math.min(reconciliations, math.floor(level / token))
level = level - reconciliations * token
retries = math.min(retries, math.floor(math.max(0, level - reserve) / token))
level = level - retries * token

local function whole(number) return string.format('%.0f', number) end
redis.call('HSET', key, 'level', whole(level), 'refilled_at', whole(refilled_at + due * refill))
redis.call('PEXPIRE', key, expiry_ms)
return {reconciliations, retries, spilled, math.max(0, level - reserve)}
