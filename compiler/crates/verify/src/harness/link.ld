/* The harness has no mutable static, so there is nothing for start-up to copy or clear. */
SECTIONS {
    .text FLASH_START : {
        KEEP(*(.start))
        *(.text .text.*)
    }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.* .sdata .sdata.*) }
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab .ARM.extab.* .eh_frame) }
}
