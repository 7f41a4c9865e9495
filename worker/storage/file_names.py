"""The names of a result's files, in the database and under `analyze --out`."""

REPORT, HEAT_MAP, SUMMARY, GEOJSON = "report.dcm", "heatmap.dcm", "summary.dcm", "regions.geojson"
OVERVIEW, HEAT_MAP_PICTURE, THUMBNAIL = "overview.png", "heatmap.png", "thumbnail.jpg"
# The heat map without the tissue, for the console.
TINT = "tint.png"
# What a delivery names in place of a file when it sends the slide's own images, from the spool.
SLIDE = "slide"
