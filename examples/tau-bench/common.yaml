# What the airline and retail policies of tau-bench share. See docs/tau-bench.md.
include: [builtin]
builtin:
  final_output: { unless_ended_by: transfer_to_human_agents }

definitions:
  user_said_yes: last_user_message.matches(r'(?i)\byes\b')

constraints:
  - name: conversation_ends
    description: A conversation ends with the customer leaving or with a transfer
    type: final
    condition: last_user_message.contains('###STOP###') || called('transfer_to_human_agents')
