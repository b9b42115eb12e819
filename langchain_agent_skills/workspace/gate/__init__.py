"""Work that must not touch the real files gets a private copy, and its changes come back through one gate.

```python
copy = PrivateCopy(origin, folder)
copy.refresh(origin.scan())            # or any part of that scan
...                                    # the work, in `folder`
passage = pass_gate(copy, rule)        # `rule` returns the reason to hold a change back, or None
HeldChanges(elsewhere).keep(copy, passage.held)
```
"""

from langchain_agent_skills.workspace.gate.held import HeldChanges
from langchain_agent_skills.workspace.gate.lanes import (
    Entered,
    Lane,
    LaneCopies,
    LaneGate,
    enter_lanes,
    has_lanes,
    mark_in_use,
    remove_idle_lanes,
)
from langchain_agent_skills.workspace.gate.passage import Held, Passage, Reason, Rule, pass_gate, put
from langchain_agent_skills.workspace.gate.private_copy import (
    FileChange,
    PrivateCopy,
    fingerprint,
    parents_of,
    transfer,
)
from langchain_agent_skills.workspace.gate.privileged import PrivilegedCopy

__all__ = [
    "Entered",
    "FileChange",
    "Held",
    "HeldChanges",
    "Lane",
    "LaneCopies",
    "LaneGate",
    "Passage",
    "PrivateCopy",
    "PrivilegedCopy",
    "Reason",
    "Rule",
    "enter_lanes",
    "fingerprint",
    "has_lanes",
    "mark_in_use",
    "parents_of",
    "pass_gate",
    "put",
    "remove_idle_lanes",
    "transfer",
]
