"""The second place from which programs import `PassConfigKey`. The compiler's passes are in `tilec.transforms`."""

from tilec.runtime.pass_configs import PassConfigKey

__all__ = ["PassConfigKey"]
