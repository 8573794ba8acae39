import os

pytest_plugins = ["pytester"]

# For tests that call the Hub themselves: httpcore2 overflows on a timeout of over 24 days.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > 3600:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"
