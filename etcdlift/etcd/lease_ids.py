"""The form of the lease ids that etcdlift chooses.

An id spells its deadline, so granting twice is harmless, and a later run can judge a lease without asking.
Of 63 bits, 16 are a tag, 11 hold a generation and 36 the deadline. The tag tells whether the deadline is
a key's own expiry, or comes from a rule's TTL.
Where one lease would hold too many keys, the rest go to its siblings, which differ only in the tag.
"""

BY_EXPIRY = 0x6C1F
BY_RULE = 0x6C4F
TICK = 0.25  # seconds
_SIBLING_TAGS = {BY_EXPIRY: 0x6D00, BY_RULE: 0x6F00}  # each the first of 256
_FIRST_TAGS = {tags >> 8: tag for tag, tags in _SIBLING_TAGS.items()}


def for_deadline(deadline: float, generation: int, tag: int = BY_EXPIRY) -> int:
    return tag << 47 | generation % 2048 << 36 | round(deadline / TICK)


def in_generation(lease: int, generation: int) -> int:
    """Returns the lease that takes this one's place in that generation."""
    return for_deadline(deadline_of(lease), generation, first_sibling(lease) >> 47)


def is_of_generation(lease: int, generation: int) -> bool:
    return first_sibling(lease) == in_generation(lease, generation)


def deadline_of(lease: int) -> float:
    return lease % (1 << 36) * TICK


def sibling(lease: int, number: int) -> int:
    """Returns the lease itself for the number 0."""
    return _tagged(lease, _SIBLING_TAGS[lease >> 47] + (number - 1) % 256) if number else lease


def first_sibling(lease: int) -> int:
    """Undoes `sibling`, and returns any other id as it is."""
    return _tagged(lease, tag) if (tag := _FIRST_TAGS.get(lease >> 55)) else lease


def has_deadline(lease: int) -> bool:
    """Returns whether the id has the form of etcdlift's own."""
    return first_sibling(lease) >> 47 in (BY_EXPIRY, BY_RULE)


def is_by_rule(lease: int) -> bool:
    return first_sibling(lease) >> 47 == BY_RULE


def share_a_deadline(one: int, other: int) -> bool:
    """Returns whether these are two of etcdlift's leases for the same deadline."""
    return one != other and all(map(has_deadline, (one, other))) and deadline_of(one) == deadline_of(other)


def _tagged(lease: int, tag: int) -> int:
    return tag << 47 | lease % (1 << 47)
