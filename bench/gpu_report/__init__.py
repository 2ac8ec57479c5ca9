"""All that a machine with a card can tell us, in eight minutes: ``make gpu-report``.

Each stage is a module that prints Markdown, run in a process of its own with the seconds that it
may take as its argument. So a stage that hangs or breaks the card's context costs only its share.
"""
