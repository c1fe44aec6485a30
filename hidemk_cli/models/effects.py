"""The kinds of effect that a score can come from."""

from enum import IntEnum

NO_EFFECT = -1


class Effect(IntEnum):
    ADDITIVE = 0
    DOMINANCE = 1
    INTERACTION = 2
    BURDEN = 3
    OTHER = 4  # the network's


# The words of the column KIND: the effects, the modes of inheritance, and an effect that differs by environment.
KINDS = (*(effect.name.lower() for effect in Effect), "recessive", "dominant", "overdominant", "gxe")
