-- Argo CD's health of an InferenceBenchmark or an InferenceBenchmarkSuite. It needs no useOpenLibs.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "The inferbench operator has not seen this spec yet." }
end

-- Conditions come before the phase, as a scheduled rerun keeps the last verdict in them.
local verdicts = { Ready = "Healthy", Stalled = "Degraded" }
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" and verdicts[condition.type] then
    return { status = verdicts[condition.type], message = condition.message }
  end
end

return { status = status.phase == "Suspended" and "Suspended" or "Progressing", message = status.message }
