"""Why a scan, a job or a delivery is as it is.

Rows hold these sentences, and the code compares them. So rewording one takes a migration.
"""

from enum import StrEnum


class ScanReason(StrEnum):
    CANNOT_QUEUE = "It cannot be queued."
    PURGED = "Its pixels have been purged from the spool. Send the slide again to analyze it."
    DEVICE_FAILED = "The device stopped working, so the analysis process was restarted."
    EARLIER_STANDS = "The new analysis gave no result, so the earlier one stands."
    CANCELLED = "An operator cancelled the analysis."
    PICK_NOT_ANALYZED = "The picked version was not analyzed."
    DISCARDED = "An operator discarded it."
    LEVELS_OF_ANOTHER = "Its images turned out to be levels of another scan in the series."
    NO_SHADOW_MODEL = "Its rule no longer names a shadow model."
    NOT_READ_IN_FULL = "It was not read in full, so its pixels are kept until it is sent whole or discarded."
    HELD = "Held: {cause} slide {other}. An operator must pick this version or discard it."


class ReviewReason(StrEnum):
    """Why reports wait for a release at every destination."""

    WAS_HELD = "It was held against another version, which has been erased."
    WAS_CONTESTED = "Another version was held against it, and has been erased."
    WAS_DECLINED = "A reviewer declined it, and it was resent."
    SHARED_SERIES = "Its series also holds an image of another patient, in slide {other}. Check whose image it is."
    OUTLIVED = (
        "It was restored from a backup that the service outlived, so it may since have been corrected or withdrawn."
    )


class DeliveryReason(StrEnum):
    AWAITING_COMMITMENT = "Sent; waiting for the archive to commit it."
    NOT_COMMITTED = "The archive did not commit it."
    SUPERSEDED = "Superseded."
    REMOVED = "Removed."
    DECLINED = "A reviewer declined it."
    GIVEN_UP = "An operator gave it up."
    ORPHANED = "No destination has this name any more. Put it back, or `retry` to use those that are set now."
    REROUTED = "Another destination took its place."
    MISFILED = "Filed under the wrong patient or study. Remove it from the archive."
    OTHER_SERIES = (
        "Its images were replaced by another series, whose report does not cite it. Remove it from the archive."
    )
