"""Where rounds come from: simulators, tables, twins and logs."""
