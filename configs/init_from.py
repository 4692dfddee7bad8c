"""The settings for starting from other weights."""

from ringleader.configs.fields import Section, Text


class InitFrom(Section):
    path: Text
