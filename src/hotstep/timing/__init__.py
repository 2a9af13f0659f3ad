"""Interleaved, device-aware timing of variants. It uses torch only once the variants have."""
