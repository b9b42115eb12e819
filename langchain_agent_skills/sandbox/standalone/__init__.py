"""Code that also runs outside the host: in the supervisor process, or on a remote machine.

It needs only the standard library. Every run waits for the supervisor, so its modules import as little as they can.

This file exports nothing, since every run would pay for its imports. Only `sandbox` imports these modules.
"""
