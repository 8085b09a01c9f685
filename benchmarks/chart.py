"""Draws the CPU figures as an SVG bar chart."""

PANELS = {
    ("paced", "µs/token"): "50 streams at 50 tokens/s: µs of CPU a token",
    ("unpaced", "µs/token"): "8 unpaced streams: µs of CPU a token",
    ("turns", "ms/turn"): "200 short turns at once: ms of CPU a turn",
    ("steps", "ms/step"): "50 agents of 16 steps: ms of CPU a step",
    ("long_all", "ms/turn"): "A turn in a chat of 1,000 messages: ms of CPU",
    ("room", "µs/delivered token"): "A room of 1,000: µs of CPU a delivered token",
}
_WIDTH, _HEIGHT, _BAR = 420, 164, 240


def draw(medians):
    shapes = []
    for number, (row, title) in enumerate(item for item in PANELS.items() if item[0] in medians):
        left, top = 16 + number % 2 * _WIDTH, 28 + number // 2 * _HEIGHT
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for line, (name, value) in enumerate(medians[row].items()):
            y, length = top + 12 + line * 24, round(_BAR * value / max(medians[row].values()))
            colour = "#4f46e5" if name == "manywire" else "#b4b8c2"
            shapes += [
                f'<text x="{left}" y="{y + 14}">{name}</text>',
                f'<rect x="{left + 90}" y="{y}" width="{length}" height="18" fill="{colour}"/>',
                f'<text x="{left + 96 + length}" y="{y + 14}">{value:.3g}</text>',
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * _WIDTH}" height="{3 * _HEIGHT + 12}" '
        'font-family="sans-serif" font-size="13" fill="#1f2330">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
