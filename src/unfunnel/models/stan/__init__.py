"""The front end for Stan programs, run by stanli or compiled with BridgeStan."""
