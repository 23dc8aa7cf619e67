"""What the commands' HTML reports and timelines share."""
