"""Has the view of `top`.

- session.py holds all that the other two processes have said, with the help of slow_list.py.
- state.py holds what the user has chosen, with a cursor.py for each table, and takes the keys.
- stretch.py adds up the latest ticks, and tables.py and workers.py make tables of that.
- columns.py has the columns that those share, and layout.py fits them to a width.
- status.py words the lines around the tables, and pages.py the pages that open over them.
- summary.py prints what stays once the view has closed.

Only app.py, pane.py and terminal.py know Textual. The last of them gives the terminal back.
"""
