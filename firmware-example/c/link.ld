MEMORY {
    FLASH : ORIGIN = 0, LENGTH = 256K
    RAM : ORIGIN = 0x20000000, LENGTH = 64K
}
ENTRY(handle_reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); } > FLASH
    .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss*) . = ALIGN(4); bss_end = .; } > RAM
}
data_source = LOADADDR(.data);
stack_top = ORIGIN(RAM) + LENGTH(RAM);
