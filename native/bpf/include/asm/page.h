/* bcc sizes rings in pages. With a page of one byte, their sizes can be given in bytes. */
#define PAGE_SIZE 1
