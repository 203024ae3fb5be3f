# Prints a script that writes the `file=` blocks of the manual's PAGE and, given `sh`, runs its `sh`
# blocks too, all in the page's order.
page_script() {
    awk -v fence='```'"${2:-none}" '
        /^```/ { if (file) print "END"
                 file = $2 ~ /^file=/; runs = $0 == fence
                 if (file) print "install -D /dev/stdin " substr($2, 6) " <<\"END\""
                 next }
        file || runs' "$1"
}
