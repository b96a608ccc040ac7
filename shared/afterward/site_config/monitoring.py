"""Thresholds of monitoring alarms."""

from pydantic import Field

from afterward.site_config.base import SiteSection


class MonitoringSettings(SiteSection):
    silent_feed_hours: float | None = Field(None, gt=0, le=24 * 366)
    """Hours without an event before an alarm. Default: 6 to 96, by the number of encounters a day."""
