"""AG-UI, and the routes by which CopilotKit speaks it."""
