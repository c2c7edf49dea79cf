#!/bin/sh
# A small ACP agent. For each prompt it runs `turn` from the file that $SCRIPT names, with the prompt's line in $prompt.
# Where DSH_HOME is set, as the `dsh` preset does, it also keeps a log as that agent does.

send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
answer() { send "\"id\":$id,\"result\":$1"; }
fail() { send "\"id\":$id,\"error\":{\"code\":$1,\"message\":\"$2\"}"; }
update() { send "\"method\":\"session/update\",\"params\":{\"sessionId\":\"s\",\"update\":{\"sessionUpdate\":$1}}"; }
show() { update "\"agent_message_chunk\",\"content\":{\"type\":\"text\",\"text\":\"$1\"}"; }
end() { answer '{"stopReason":"end_turn","usage":{"inputTokens":7,"outputTokens":1}}'; }
log() { [ -z "$DSH_HOME" ] || printf '{"type":"%s","seq":%s,"data":%s}\n' "$1" $((seq += 1)) "$2" >> "$DSH_HOME/sessions/s.jsonl"; }
text() { printf '"content":[{"type":"text","text":"%s"}]' "$1"; }

say() {
  show "$1"
  log assistant/message "{\"message\":{$(text "$1")},\"usage\":{\"inputTokens\":100,\"outputTokens\":10}}"
}

# Tells its log that the Skill `triage` was loaded from this file.
load() {
  body=$(tail -n 1 "$1")
  log user/message "{$(text "<skill_content name=\\\"triage\\\"><skill_instructions>$body</skill_instructions>")}"
}

# Runs a command if it is permitted. Whatever happens, the call is `completed`.
run() {
  call=c$((calls += 1))
  log assistant/message '{"usage":{"inputTokens":100,"outputTokens":10}}'
  log tool/call "{\"callId\":\"$call\",\"name\":\"bash\",\"arguments\":\"$1\"}"
  update "\"tool_call\",\"toolCallId\":\"$call\",\"title\":\"bash\",\"kind\":\"execute\",\"rawInput\":{\"command\":\"$1\"}"
  options='[{"optionId":"ever","kind":"allow_always"},{"optionId":"yes","kind":"allow_once"},{"optionId":"no","kind":"reject_once"}]'
  send "\"id\":$id,\"method\":\"session/request_permission\",\"params\":{\"sessionId\":\"s\",\"toolCall\":{\"toolCallId\":\"$call\"},\"options\":$options}"
  read -r decision
  case $decision in *'"yes"'*) sh -c "$1" </dev/null >&2 ;; *) (exit 99) ;; esac
  status=$?
  log tool/result "{\"message\":{\"source\":{\"callId\":\"$call\"},$(text "[exit code: $status]")}}"
  update "\"tool_call_update\",\"toolCallId\":\"$call\",\"status\":\"completed\",\"rawOutput\":{\"exit_code\":$status}"
  return $status
}

. "$SCRIPT"
echo 'a banner that is no JSON'
if [ -n "$DSH_HOME" ]; then
  mkdir -p "$DSH_HOME/sessions"
  echo '{"type":"session","version":4,"id":"s","createdAt":1}' > "$DSH_HOME/sessions/s.jsonl"
fi
while read -r prompt; do
  id=${prompt#*\"id\":} && id=${id%%,*}
  case $prompt in
    *'"method":"initialize"'*) answer '{"protocolVersion":1}' ;;
    *'"method":"session/new"'*) answer '{"sessionId":"s"}' ;;
    *'"method":"session/prompt"'*) turn ;;
  esac
done
