"""Airborne scans of made-up towns, in metres. They show a network thousands of cars, walls, hedges
and roofs where a few labelled tiles hold dozens."""
