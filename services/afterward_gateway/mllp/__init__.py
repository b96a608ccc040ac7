"""The MLLP listener, which receives HL7 v2 messages over TCP."""
