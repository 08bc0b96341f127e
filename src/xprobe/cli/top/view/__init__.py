"""Has the view of `top`.

session.py holds all that the other two processes have said, with the help of slow_list.py.
stretch.py adds up the latest ticks, tables.py makes tables of that, and layout.py lines of those.
None of these knows Textual. app.py has the keys, pane.py the widgets, pages.py the pages that open
over the tables, and terminal.py gives the terminal back. summary.py prints what stays afterwards.
"""
