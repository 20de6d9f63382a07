"""The rules of aten.yaml that notation cannot state. Only `shardwise.aten` imports them."""

__all__: list[str] = []
