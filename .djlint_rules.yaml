# The formatter leaves a line whole if a break could change the page.
- rule:
    name: C001
    message: The line has over 160 characters. Break it at a space, or use an include.
    flags: re.M
    patterns:
      - ^[^\n]{161,}$
