"""The reference NPU: graphs lowered to a few primitive integer steps."""
