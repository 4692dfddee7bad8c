"""The local back end: ranks on this host, over ssh, or in the surrounding allocation."""
