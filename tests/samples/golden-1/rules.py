def mix(*numbers):
    """Whole numbers only, so that every processor gives the same."""
    state = 17
    for number in numbers:
        state = (state * 1103515245 + int(number) + 12345) % 2**31
    return state >> 8
